"""Choosing the states for the audit, which tests what inference assumes: that equal files recover alike.

The audit runs `recover` again on each distinct tree. Where it can, it takes a state that was only inferred to have
that tree, which tests the read sets too.
"""

from collections.abc import Hashable
from itertools import chain, cycle, islice
from random import Random

from testbed.search.explorer import Explorer, Probe
from testbed.workload.recovery import Checked

_MIN_FIRST, _MIN_LATER, _MAX = 10, 4, 30  # for a cell's first trace, and for each further one
_CHECKS_PER_EXTRA_AUDIT = 100


class AuditSample:
    """The checks of one trace, grouped by the tree that they mounted."""

    def __init__(self, seed: int, is_first: bool) -> None:
        self._random, self._least = Random(f"audit {seed}"), _MIN_FIRST if is_first else _MIN_LATER
        self._groups: dict[Hashable, list[Probe]] = {}

    def add(self, probe: Probe, checked: Checked, observation: int) -> None:
        # Where no digest was taken, different observations are all that shows different trees.
        if not checked.no_inference:
            self._groups.setdefault((probe.window, checked.tree or observation), []).append(probe)

    def choose(
        self, explorer: Explorer, recovered: set[tuple[int, int]], first_ack: int, spent_checks: int
    ) -> list[Probe]:
        """Each tree once, and then again those that a crash after `first_ack` leaves, where most is at stake.

        `recovered` are the states on which `recover` has run, and `spent_checks` the checks beyond the basic ones.
        """
        groups = self._random.sample(list(self._groups.values()), len(self._groups))
        at_stake = [group for group in groups if any(probe.cut >= first_ack for probe in group)]
        count = min(_MAX, max(len(groups), self._least + spent_checks // _CHECKS_PER_EXTRA_AUDIT))
        chosen, used = [], set(recovered)
        for group in islice(chain(groups, cycle(at_stake or groups)), count):
            chosen.append(explorer.inferred_from(self._random.choice(group), used, self._random))
            used.add(explorer.identity(chosen[-1]))
        return chosen
