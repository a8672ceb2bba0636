"""What the checks of one trace have decided so far.

Inference, from read sets and from equal trees, assumes that recovery is deterministic. After one mismatch, only real
checks count, and the cell cannot pass.
"""

from collections.abc import Sequence
from functools import partial

from testbed.base.spans import Span
from testbed.check.check import Checked
from testbed.disk.crash_states import BlockCrashModel
from testbed.judge.evidence import Evidence, Execution
from testbed.judge.oracle import Oracle
from testbed.results import Coverage, decimal
from testbed.search.explorer import Explorer, Probe


class Mismatch(Exception):
    """Two checks disagreed while inference was in use. The later one was of this state."""

    def __init__(self, probe: Probe, seen: int | None = None) -> None:
        self.probe = probe
        self.seen = seen  # its observation, if that came from a check with no inference


class DecidedStates:
    """Fills in one execution of the evidence, which it adds, and the counts of states in `coverage`."""

    def __init__(
        self,
        evidence: Evidence,
        execution: Execution,
        model: BlockCrashModel,
        windows: Sequence[Span],
        seed: int,
    ) -> None:
        self.execution = execution
        self.number = len(evidence.executions)
        self.coverage = Coverage(inference="used")
        self.recovered: list[tuple[Probe, int]] = []  # the states on which `recover` ran, and what it gave
        self.infers = True
        self._evidence = evidence
        self._new_explorer = partial(Explorer, model, windows, seed)
        self.explorer = self._new_explorer()
        evidence.executions.append(execution)

    def is_undecided(self, probe: Probe) -> bool:
        return self.explorer.lookup(probe) is None

    def learn(self, probe: Probe, checked: Checked, observation: int) -> None:
        """Take in the check of an undecided state."""
        if not checked.cached:
            self.recovered.append((probe, observation))
        agrees = self.explorer.learn(probe, None if checked.is_erratic else checked.reads, observation)
        if not agrees or checked.contradicts_its_tree:
            self._mismatch(Mismatch(probe))

    def compare(self, checks: list[tuple[Probe, int]]) -> bool:
        """Take in real checks of states that were decided already. True if any saw something else."""
        self.recovered += checks
        surprises = [(probe, seen) for probe, seen in checks if self.explorer.lookup(probe) != seen]
        for probe, seen in surprises:
            self._mismatch(Mismatch(probe, seen))
            self.explorer.learn(probe, None, seen)
        return bool(surprises)

    def discard_inference(self, oracle: Oracle) -> list[Probe]:
        """Keep only the real checks. Returns states that were inferred to violate, to check whatever the budget."""
        self.write_down(oracle, is_complete=False)
        suspects = []
        for violation in oracle.violations(self._evidence):
            if ours := [one for one in violation.anomalies if one.execution == self.number]:
                suspects.append(self.explorer.witness(ours[-1].observation, ours[-1].cut))
        self.infers = self.execution.basic_decided = False
        self.execution.second_checks.clear()
        self.explorer = self._new_explorer()
        for probe, observation in self.recovered:
            self.explorer.learn(probe, None, observation)
        return suspects

    def write_down(self, oracle: Oracle, is_complete: bool) -> None:
        self.write_down_states(is_complete)
        violating = oracle.violating_cuts(self._evidence, self.number)
        self.coverage.violating = decimal(self.explorer.states_giving(violating))

    def write_down_states(self, is_complete: bool) -> None:
        """Until the search is complete, no crash point counts as wholly decided. The audit may still undo that."""
        explorer, execution, coverage = self.explorer, self.execution, self.coverage
        execution.observed = explorer.observed()
        execution.cache_kept = explorer.kept()
        execution.decided = explorer.decided_cuts() if is_complete and self.infers else []
        execution.decided = [] if execution.is_directed else execution.decided
        coverage.states = decimal(explorer.states)
        coverage.decided = decimal(explorer.decided)
        coverage.exhaustive = bool(execution.decided) and coverage.decided == coverage.states

    def _mismatch(self, mismatch: Mismatch) -> None:
        self.coverage.inference = "discarded"
        self._evidence.nondeterministic = True
        if self.infers:
            raise mismatch
