"""Choosing the states for the audit, which tests what inference assumes: that equal files recover alike.

The audit runs `recover` again on each distinct tree. Where it can, it takes a state that was only inferred to have
that tree, which tests the read sets too. A cell's further traces have mostly the same files with other times, so
there it takes only a few trees, and each that gives an observation which no audit has seen.
"""

from collections.abc import Collection, Hashable, Mapping
from itertools import chain, cycle, islice
from random import Random

from testbed.base import spans
from testbed.base.spans import Span
from testbed.search.explorer import Explorer, Probe
from testbed.workload.recovery import Checked

_MIN_FIRST, _MIN_LATER, _MAX = 10, 4, 30  # for a cell's first trace, and for each further one
_CHECKS_PER_EXTRA_AUDIT = 100


class AuditSample:
    """The checks of one trace, grouped by the tree that they mounted."""

    def __init__(self, explorer: Explorer, first_ack: int, seed: int, audited: Collection[int]) -> None:
        """`audited` are the observations that the audits of the cell's earlier traces saw."""
        self._explorer, self._first_ack, self._audited = explorer, first_ack, frozenset(audited)
        self._random, self._least = Random(f"audit {seed}"), _MIN_LATER if audited else _MIN_FIRST
        self._new: set[Hashable] = set()  # the groups whose observation is not among those
        self._groups: dict[Hashable, list[tuple[Probe, list[Span]]]] = {}
        self._at_stake: set[Hashable] = set()  # the groups that a crash after an ack can leave

    def add(self, probe: Probe, checked: Checked, reads: Mapping[int, int], observation: int) -> None:
        if checked.no_inference:
            return
        cuts = self._explorer.cuts_allowing(probe.window, reads)
        after_an_ack = spans.intersect(cuts, [(self._first_ack, spans.NEVER)])
        at_stake = bool(after_an_ack)
        # Where no digest was taken, this is all that tells trees apart.
        group = probe.window, checked.tree or (observation, at_stake)
        self._groups.setdefault(group, []).append((probe, after_an_ack or cuts))
        if observation not in self._audited:
            self._new.add(group)
        if at_stake:
            self._at_stake.add(group)

    def choose(self, recovered: set[tuple[int, int]], spent_checks: int) -> list[Probe]:
        """Each new tree once, and then again those in which a promise is at stake.

        `recovered` are the states on which `recover` has run, and `spent_checks` the checks beyond the basic ones.
        """
        groups = self._random.sample(list(self._groups), len(self._groups))
        again = [group for group in groups if group in self._at_stake] or groups
        new = [group for group in groups if group in self._new]
        count = min(_MAX, max(len(new), self._least + spent_checks // _CHECKS_PER_EXTRA_AUDIT))
        chosen, used = [], set(recovered)
        for group in islice(chain(new, cycle(again)), count):
            chosen.append(
                self._explorer.inferred_from(*self._random.choice(self._groups[group]), used, self._random)
            )
            used.add(self._explorer.identity(chosen[-1]))
        return chosen
