"""Method `replay`: from one trace, decide the disks that a power cut could have left.

Inference, from what a check read and from equal trees, assumes that recovery is deterministic. So a seeded
sample of inferred states is really checked; one mismatch, and only real checks count from then on.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain, takewhile

from testbed.crash.check_pool import Crew
from testbed.crash.session import CONFIRMATION_ROUNDS, CONTROL_TRACE, Study, witness_of
from testbed.disk.crash_states import BlockCrashModel, CrashState, CrashStateDisk
from testbed.errors import Inconclusive
from testbed.judge.evidence import Execution
from testbed.judge.verdict import Judgement, Showing
from testbed.results import Witness, decimal
from testbed.search.explorer import Explorer, Probe
from testbed.trace.format import Trace
from testbed.workload import capture, remote
from testbed.workload.recovery import Checked, Checker
from testbed.workload.tree_cache import TreeCache

_AUDITS, _MAX_AUDITS = 10, 30
_CHECKS_PER_EXTRA_AUDIT = 100
CLOSING_SECONDS = 15  # kept back from a deadline, for the audit and the confirmations


class _Mismatch(Exception):
    pass


def first_cut(after: str | None, trace: Trace) -> int:
    """The earliest crash that the plan asks for: `after` names a point."""
    if after is None:
        return 0
    for cut, mark in trace.marks():
        if (mark.verb, mark.key) == ("point", after):
            return cut
    raise Inconclusive(f"run never called `mark point {after}`, which [crash] after names. Add the mark.")


class Replay:
    """Explores the cuts of a trace from `since` on, with a `share` of the cell's budget."""

    def __init__(
        self, study: Study, infer: bool = True, trace: str = CONTROL_TRACE, since: int = 0, share: float = 1
    ) -> None:
        self._study, self._infer, self._share = study, infer, share
        self.model = capture.load_model(study.folder, trace)
        start = max(since, first_cut(study.cell.crash.after, self.model.trace))
        scenarios = remote.scenarios(study.cell, self.model.trace)
        self._scenarios = [replace(s, first=max(s.first, start)) for s in scenarios if s.last >= start]
        self.explorer = self._new_explorer()
        self._trees = TreeCache()
        self._real: list[tuple[Probe, int]] = []  # the checks in which `recover` really ran
        self._execution, self._number = Execution(trace), len(study.evidence.executions)
        self._spent_checks, self._spent_seconds = 0, 0.0
        study.evidence.executions.append(self._execution)
        study.coverage.inference = "used" if infer else "unused"
        study.recall = self._recall

    @property
    def recovered(self) -> list[tuple[Probe, int]]:
        """The states on which `recover` really ran, each with its observation."""
        return list(self._real)

    def run(self) -> None:
        try:
            try:
                self._pass([])
            except _Mismatch:
                self._pass(self._discard_inference())
        except BaseException:
            self._publish(trusted=False)
            raise

    def _pass(self, suspects: list[Probe]) -> None:
        study = self._study
        with Crew(study) as crew:
            self._decide(crew, chain(suspects, self.explorer.basic()), "basic states")
            study.evidence.basic = True
            self._explore(crew)
            if self._infer:
                self._audit(crew)
        judgement = self._publish(trusted=study.coverage.inference != "discarded")
        for _ in range(CONFIRMATION_ROUNDS):
            made = study.confirm(judgement, self._locate)
            if not self._compare([(self._probe(witness, cut), seen) for witness, cut, seen in made]):
                break
            judgement = self._publish(trusted=False)

    def _explore(self, crew: Crew) -> None:
        crash, started = self._study.cell.crash, time.monotonic()
        budget = crash.budget_seconds
        ends = [] if budget is None else [started + budget * self._share - self._spent_seconds]
        if self._study.cancellation.deadline is not None:
            ends.append(self._study.cancellation.deadline - CLOSING_SECONDS)

        def go_on() -> bool:
            counted_out = crash.checks is not None and self._spent_checks >= crash.checks * self._share
            return not counted_out and all(time.monotonic() < end for end in ends)

        def spend() -> bool:
            self._spent_checks += 1
            return go_on()

        try:
            self._decide(crew, takewhile(lambda _: go_on(), self.explorer.beyond()), "exploring", spend)
        finally:
            self._spent_seconds += time.monotonic() - started

    def _decide(
        self, crew: Crew, probes: Iterator[Probe], stage: str, go_on: Callable[[], bool] = lambda: True
    ) -> None:
        explorer = self.explorer
        for probe, (checked, reads) in crew.results(explorer, probes, self._undecided, self._check):
            number = self._study.evidence.number(checked.observation)
            if not checked.cached:
                self._real.append((probe, number))
            if not explorer.learn(probe, reads if self._infer and not checked.alone else None, number):
                self._mismatch()
            self._study.say(f"{stage}: {self._study.coverage.checks} checks")
            if not go_on():
                return

    def _undecided(self, probe: Probe) -> bool:
        return self.explorer.lookup(probe) is None

    def _check(self, checker: Checker, probe: Probe) -> tuple[Checked, dict[int, int]]:
        disk = CrashStateDisk(self.model, probe.state)
        checked = checker.check(disk, self._scenarios[probe.window], self._trees if self._infer else None)
        return checked, disk.reads

    def _audit(self, crew: Crew) -> None:
        def check(checker: Checker, probe: Probe) -> Checked:
            return checker.check(CrashStateDisk(self.model, probe.state), self._scenarios[probe.window])

        self._study.say("auditing")
        count = min(_MAX_AUDITS, _AUDITS + self._spent_checks // _CHECKS_PER_EXTRA_AUDIT)
        sample = self.explorer.inferred(count, {self.explorer.identity(probe) for probe, _ in self._real})
        for probe, checked in crew.results(self.explorer, iter(sample), lambda _: True, check):
            self._study.coverage.audited += 1
            self._compare([(probe, self._study.evidence.number(checked.observation))])

    def _compare(self, checks: list[tuple[Probe, int]]) -> bool:
        """Real checks of states that were decided already. True if any saw something else."""
        self._real += checks
        surprises = [(probe, seen) for probe, seen in checks if self.explorer.lookup(probe) != seen]
        for probe, seen in surprises:
            self._mismatch()
            self.explorer.learn(probe, None, seen)
        return bool(surprises)

    def _mismatch(self) -> None:
        if self._study.coverage.inference != "discarded":
            self._study.notes.append(
                "Two checks that should have agreed did not, so recovery is not deterministic here. All that "
                "was inferred is discarded: only real checks count, and no record is called durable."
            )
        self._study.coverage.inference = "discarded"
        if self._infer:
            raise _Mismatch

    def _discard_inference(self) -> list[Probe]:
        """Returns states that were inferred to violate. They are really checked, whatever the budget."""
        judgement = self._publish(trusted=False)
        showings = ([s for s in found if s.execution == self._number] for found in judgement.showings)
        suspects = [
            self.explorer.witness(found[-1].observation, found[-1].cut) for found in showings if found
        ]
        self._infer = self._study.evidence.basic = False
        self._execution.repeats.clear()
        self.explorer = self._new_explorer()
        for probe, observation in self._real:
            self.explorer.learn(probe, None, observation)
        return suspects

    def _new_explorer(self) -> Explorer:
        windows = [(scenario.first, scenario.last) for scenario in self._scenarios]
        return Explorer(self.model, windows, self._study.cell.crash.seed)

    def _publish(self, trusted: bool) -> Judgement:
        """Without trust, as before the audit, no cut counts as wholly decided."""
        explorer, coverage = self.explorer, self._study.coverage
        self._execution.sightings, self._execution.kept = explorer.sightings(), explorer.kept()
        self._execution.decided = explorer.decided_cuts() if trusted else []
        coverage.states, coverage.decided = decimal(explorer.states), decimal(explorer.decided)
        coverage.exhaustive = self._execution.decided == [(0, self.model.last_cut)]
        judgement = self._study.judgement()
        coverage.violating = decimal(explorer.showing(judgement.broken.get(self._number, {})))
        return judgement

    def _recall(self, witness: Witness, cut: int) -> int | None:
        return self.explorer.lookup(self._probe(witness, cut))

    def _probe(self, witness: Witness, cut: int) -> Probe:
        window = [scenario.name for scenario in self._scenarios].index(witness.scenario)
        return Probe(window, cut, CrashState(witness.upto, witness.changes))

    def _locate(self, showing: Showing) -> tuple[BlockCrashModel, Witness]:
        probe = self.explorer.witness(showing.observation, showing.cut)
        return self.model, witness_of(probe.state, self._scenarios[probe.window])
