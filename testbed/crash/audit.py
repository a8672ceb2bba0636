"""Choosing the states for the audit, which tests what inference assumes: that equal files recover alike.

The audit runs `recover` again on each distinct tree. Where it can, it takes a state that was only inferred to have
that tree, which tests the read sets too. A cell's further traces often have the same files with other times. Of
those trees it takes only a few.
"""

from collections.abc import Hashable
from dataclasses import dataclass, field
from itertools import chain, cycle, islice
from random import Random

from testbed.base import spans
from testbed.base.spans import Span
from testbed.check.check import Checked
from testbed.search.explorer import Explorer, Probe

_MIN_FIRST, _MIN_LATER, _MAX = 10, 4, 30  # for a cell's first trace, and for each further one
_CHECKS_PER_EXTRA_AUDIT = 100


@dataclass
class _Group:
    """The checks that mounted one tree, each with the crash points that allow its read set."""

    likeness: Hashable  # equal for the same files in another trace; None if that cannot be told
    checks: list[tuple[Probe, list[Span]]] = field(default_factory=list)
    is_at_stake: bool = False  # a crash after an ack can leave it


class AuditSample:
    """The checks of one trace, grouped by the tree that they mounted."""

    def __init__(self, explorer: Explorer, first_ack: int, seed: int, audited: set[Hashable]) -> None:
        """`audited` is shared by the cell's traces. It gets the likeness of each tree that is chosen."""
        self._explorer, self._first_ack, self._audited = explorer, first_ack, audited
        self._random, self._least = Random(f"audit {seed}"), _MIN_LATER if audited else _MIN_FIRST
        self._groups: dict[Hashable, _Group] = {}

    def add(self, probe: Probe, checked: Checked, observation: int) -> None:
        if checked.is_erratic or checked.reads is None:
            return
        cuts = self._explorer.cuts_allowing(probe.window, checked.reads)
        after_an_ack = spans.intersect(cuts, [(self._first_ack, spans.NEVER)])
        # Where no digest was taken, this is all that tells trees apart.
        name = probe.window, checked.tree or (observation, bool(after_an_ack))
        likeness = (checked.tree.without_times, observation) if checked.tree else None
        group = self._groups.setdefault(name, _Group(likeness))
        group.checks.append((probe, after_an_ack or cuts))
        group.is_at_stake |= bool(after_an_ack)

    def choose(self, recovered: set[tuple[int, int]], spent_checks: int) -> list[Probe]:
        """Each new tree once, and then those in which a promise is at stake.

        `recovered` are the states on which `recover` has run, and `spent_checks` the checks beyond the basic ones.
        """
        groups = self._random.sample(list(self._groups.values()), len(self._groups))
        new = [group for group in groups if group.likeness is None or group.likeness not in self._audited]
        again = [group for group in groups if group.is_at_stake] or groups
        count = min(_MAX, max(len(new), self._least + spent_checks // _CHECKS_PER_EXTRA_AUDIT))
        chosen, used = [], set(recovered)
        turns = {id(one): cycle(self._random.sample(one.checks, len(one.checks))) for one in groups}
        for group in islice(chain(new, cycle(again)), count):
            chosen.append(self._explorer.inferred_from(*next(turns[id(group)]), used, self._random))
            used.add(self._explorer.identity(chosen[-1]))
            self._audited.add(group.likeness)
        return chosen
