"""Exploring one trace: deciding the disks that a power cut could have left, with as few checks as may be.

Inference, from read sets and from equal trees, assumes that recovery is deterministic. So an audit really
checks a seeded sample of the states. After one mismatch, only real checks count, and the cell cannot pass.
"""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import takewhile
from random import Random

from testbed.crash import confirm, forecast
from testbed.crash.audit import AuditSample
from testbed.crash.check_pool import CheckPool, interleaved
from testbed.crash.crash_points import first_allowed
from testbed.crash.method import CrashResult
from testbed.crash.session import CellSession
from testbed.disk.crash_states import BlockCrashModel, CrashStateDisk
from testbed.judge.evidence import Execution
from testbed.judge.violations import LocatedAnomaly
from testbed.results import Coverage, ScheduleName, Witness, decimal
from testbed.search.explorer import Explorer, Probe
from testbed.syscalls.posix_trace import PosixCrashModel
from testbed.workload import read_ahead, remote
from testbed.workload.inferring_check import InferringCheck
from testbed.workload.posix_check import PosixChecks
from testbed.workload.recovery import Checked, RecoveryRunner, state_of, witness_of
from testbed.workload.tree_cache import TreeCache

CLOSING_SECONDS = 15  # kept back from a deadline, for the audit and the confirmations


class _Mismatch(Exception):
    """Two checks disagreed while inference was in use."""


class Exploration:
    """Explores a trace's crash points from `since` on, with a `share` of the cell's budget.

    It adds one execution to the result's evidence, and counts its own work in `coverage`. At the time `stop_at`
    it leaves even basic states undecided, and `was_cut_short` then says so. With `until` it ends at that crash
    point, ignores `[crash] after`, and takes the basic states in random order, since it may not get to them all.
    """

    def __init__(
        self,
        session: CellSession,
        result: CrashResult,
        trace: str,
        since: int = 0,
        share: float = 1,
        schedule: ScheduleName | None = None,
        trees: TreeCache | None = None,
        stop_at: float = math.inf,
        until: int | None = None,
    ) -> None:
        self._session, self._result, self._evidence, self._share = session, result, result.evidence, share
        self.model = session.crash_model(trace)
        self._posix = PosixChecks(self.model) if isinstance(self.model, PosixCrashModel) else None
        start = (
            max(since, first_allowed(session.cell.crash.after, self.model.trace)) if until is None else since
        )
        end, self._samples = self.model.last_cut if until is None else until, until is not None
        scenarios = remote.scenarios(session.cell, self.model.trace)
        self._scenarios = [
            replace(s, first=max(s.first, start), last=min(s.last, end))
            for s in scenarios
            if s.last >= start and s.first <= end
        ]
        self.explorer = self._new_explorer()
        self.coverage = Coverage(inference="used")
        self.execution, self.number = Execution(trace, schedule=schedule), len(self._evidence.executions)
        # The states on which `recover` really ran, and what it gave.
        self.recovered: list[tuple[Probe, int]] = []
        self._infer = True
        self._trees = trees or TreeCache()
        first_ack = next((cut for cut, mark in self.model.trace.marks() if mark.verb == "ack"), 0)
        self._audit_sample = AuditSample(self.explorer, first_ack, session.cell.crash.seed, result.audited)
        self.stop_at, self.was_cut_short = stop_at, False
        self._spent_checks, self._spent_seconds = 0, 0.0
        self._evidence.executions.append(self.execution)

    def run(self) -> None:
        try:
            try:
                self._decide_and_confirm([])
            except _Mismatch:
                self._decide_and_confirm(self._discard_inference())
        except BaseException:
            self._update_evidence(trusted=False)
            raise

    def lookup(self, witness: Witness, cut: int) -> int | None:
        """The observation of a state at a crash point, if it is decided."""
        return self.explorer.lookup(self._probe(witness, cut))

    def _decide_and_confirm(self, first: list[Probe]) -> None:
        pool = CheckPool(self._session, self.coverage.checks)
        try:
            with pool:
                self._decide_basic(pool, [*first, *self.explorer.basic()])
                if not self.was_cut_short:
                    self._evidence.basic_decided = True
                    self._spend_budget(pool)
                    if self._infer:
                        self._audit(pool)
        finally:
            self.coverage.checks = pool.checks
        self._update_evidence(trusted=self.coverage.inference != "discarded" and not self.was_cut_short)
        for _ in range(confirm.ROUNDS):
            checked = []
            for check in confirm.confirm(self._session, self._result, self._locate, self.number):
                self.coverage.checks += 1
                checked.append((self._probe(check.witness, check.cut), check.observation))
            if not self._compare(checked):
                break
            self._update_evidence(trusted=False)

    def _decide_basic(self, pool: CheckPool, basic: list[Probe]) -> None:
        distinct = list({self.explorer.identity(probe): probe for probe in basic}.values())
        if self.number == 0 and not pool.checks and (sample := forecast.sample(distinct)):
            started = time.monotonic()
            self._decide(pool, iter(sample), lambda _: "timing a few states")
            forecast.announce(self._session.cell, len(distinct), (time.monotonic() - started) / len(sample))
        if self._samples:
            Random(self._session.cell.crash.seed).shuffle(distinct)
        places = {
            self.explorer.identity(probe): place for place, probe in enumerate(interleaved(distinct), 1)
        }
        basic.sort(key=lambda probe: places[self.explorer.identity(probe)])

        def doing(probe: Probe) -> str:
            return f"basic state {places[self.explorer.identity(probe)]:,} of {len(distinct):,}"

        self._decide(pool, iter(basic), doing, self._is_in_time)

    def _is_in_time(self) -> bool:
        self.was_cut_short = time.monotonic() > self.stop_at
        return not self.was_cut_short

    def _spend_budget(self, pool: CheckPool) -> None:
        """Go beyond the basic states, until all are decided or the budget ends."""
        crash, deadline, started = (
            self._session.cell.crash,
            self._session.cancellation.deadline,
            time.monotonic(),
        )
        budget = crash.budget_seconds
        ends = [self.stop_at]
        if budget is not None:
            ends.append(started + budget * self._share - self._spent_seconds)
        if deadline is not None:
            ends.append(deadline - CLOSING_SECONDS)

        def go_on() -> bool:
            counted_out = crash.checks is not None and self._spent_checks >= crash.checks * self._share
            return not counted_out and all(time.monotonic() < end for end in ends)

        def spend() -> bool:
            self._spent_checks += 1
            return go_on()

        try:
            probes = takewhile(lambda _: go_on(), self.explorer.beyond())
            self._decide(pool, probes, lambda _: f"exploring: {pool.checks:,} checks", spend)
        finally:
            self._spent_seconds += time.monotonic() - started

    def _decide(
        self,
        pool: CheckPool,
        probes: Iterator[Probe],
        doing: Callable[[Probe], str],
        go_on: Callable[[], bool] = lambda: True,
    ) -> None:
        explorer = self.explorer
        for probe, (checked, reads) in pool.results(probes, explorer.identity, self._undecided, self._check):
            number = self._evidence.number(checked.observation)
            if self._infer:
                self._audit_sample.add(probe, checked, reads, number)
            if checked.lacks_probe and read_ahead.NOTE not in self._result.notes:
                self._result.notes.append(read_ahead.NOTE)
            if not checked.cached:
                self.recovered.append((probe, number))
            agrees = explorer.learn(
                probe, reads if self._infer and not checked.no_inference else None, number
            )
            if not agrees or checked.contradicts_its_tree:
                self._mismatch()
            self._working(doing(probe))
            if not go_on():
                return

    def _working(self, doing: str) -> None:
        self._session.working(", ".join(filter(None, (self.execution.schedule, doing))))

    def _undecided(self, probe: Probe) -> bool:
        return self.explorer.lookup(probe) is None

    def _check(self, recovery: RecoveryRunner, probe: Probe) -> tuple[Checked, dict[int, int]]:
        """Check a state. Returns its read set too."""
        scenario = self._scenarios[probe.window]
        if not self._infer:
            return self._really_check(recovery, probe), {}
        if self._posix:
            return self._posix.check(recovery, probe.state, scenario)
        disk, unflushed = CrashStateDisk(self.model, probe.state), self.model.epoch_at(probe.cut).choices
        return InferringCheck(recovery, disk, unflushed, scenario, self._trees).run(), disk.reads

    def _really_check(self, recovery: RecoveryRunner, probe: Probe) -> Checked:
        return recovery.check(recovery.disk_of(self.model, probe.state), self._scenarios[probe.window])

    def _audit(self, pool: CheckPool) -> None:
        self._working("auditing")
        recovered = {self.explorer.identity(probe) for probe, _ in self.recovered}
        sample = self._audit_sample.choose(recovered, self._spent_checks)
        # A state may be there more than once, and each time is a check of its own.
        for probe, checked in pool.results(
            iter(sample), lambda _: object(), lambda _: True, self._really_check
        ):
            self.coverage.audited += 1
            self._compare([(probe, self._evidence.number(checked.observation))])

    def _compare(self, checks: list[tuple[Probe, int]]) -> bool:
        """Take in real checks of states that were decided already. True if any saw something else."""
        self.recovered += checks
        surprises = [(probe, seen) for probe, seen in checks if self.explorer.lookup(probe) != seen]
        for probe, seen in surprises:
            self._mismatch()
            self.explorer.learn(probe, None, seen)
        return bool(surprises)

    def _mismatch(self) -> None:
        if not self._evidence.nondeterministic:
            self._result.notes.append(
                "Two checks that should have agreed did not, so recovery is not deterministic here. All that "
                "was inferred is discarded: only real checks count, and no record is called durable."
            )
        self.coverage.inference, self._evidence.nondeterministic = "discarded", True
        if self._infer:
            raise _Mismatch

    def _discard_inference(self) -> list[Probe]:
        """Keep only the real checks. Returns states that were inferred to violate, to check whatever the budget."""
        self._update_evidence(trusted=False)
        suspects = []
        for violation in self._session.oracle.violations(self._evidence):
            if ours := [one for one in violation.anomalies if one.execution == self.number]:
                suspects.append(self.explorer.witness(ours[-1].observation, ours[-1].cut))
        self._infer = self._evidence.basic_decided = False
        self.execution.second_checks.clear()
        self.explorer = self._new_explorer()
        for probe, observation in self.recovered:
            self.explorer.learn(probe, None, observation)
        return suspects

    def _new_explorer(self) -> Explorer:
        windows = [(scenario.first, scenario.last) for scenario in self._scenarios]
        return Explorer(self.model, windows, self._session.cell.crash.seed)

    def _update_evidence(self, trusted: bool) -> None:
        """Write down what the explorer knows. Unless that is `trusted`, no crash point counts as wholly decided."""
        explorer, execution, coverage = self.explorer, self.execution, self.coverage
        execution.observed, execution.cache_kept = explorer.observed(), explorer.kept()
        execution.decided = explorer.decided_cuts() if trusted else []
        coverage.states, coverage.decided = decimal(explorer.states), decimal(explorer.decided)
        coverage.exhaustive = execution.decided == [(0, self.model.last_cut)]
        violating = self._session.oracle.violating_cuts(self._evidence, self.number)
        coverage.violating = decimal(explorer.states_giving(violating))

    def _probe(self, witness: Witness, cut: int) -> Probe:
        window = [scenario.name for scenario in self._scenarios].index(witness.scenario)
        return Probe(window, cut, state_of(witness))

    def _locate(self, located: LocatedAnomaly) -> tuple[BlockCrashModel, Witness]:
        probe = self.explorer.witness(located.observation, located.cut)
        return self.model, witness_of(probe.state, self._scenarios[probe.window])
