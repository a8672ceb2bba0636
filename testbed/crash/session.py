"""What every method starts from and adds to: one cell's guest, folder and evidence."""

from collections.abc import Callable
from pathlib import Path

from testbed.base.cancellation import Cancellation
from testbed.base.progress import Progress
from testbed.base.slots import Slots
from testbed.disk.crash_states import BlockCrashModel, CrashState, CrashStateDisk
from testbed.disk.overlay import Overlay
from testbed.judge import verdict
from testbed.judge.baseline import base_problem
from testbed.judge.evidence import Evidence, Sighting
from testbed.judge.history import History
from testbed.judge.records import breaches
from testbed.results import Coverage, Trial, Witness
from testbed.trace.format import Trace
from testbed.workload import capture, remote
from testbed.workload.recovery import Checked, Checker

CONTROL_TRACE = "run"
CONFIRMATION_ROUNDS = 2  # what a second check was the first to see needs one of its own

_SHORTEST_TIMEOUT = 30
_CONFIRMATION_TRIES = 3
_PATIENCE_AFTER_TIMEOUT = 3


def witness_of(state: CrashState, scenario: remote.Scenario) -> Witness:
    return Witness(upto=state.upto, changes=dict(state.changes), scenario=scenario.name)


class Study:
    def __init__(
        self,
        checker: Checker,
        folder: Path,
        slots: Slots,
        cancellation: Cancellation,
        progress: Progress | None = None,
    ) -> None:
        self.checker, self.cell, self.folder = checker, checker.cell, folder
        self.slots, self.cancellation, self.progress = slots, cancellation, progress or Progress()
        self.evidence = Evidence(self.cell.crash.method)
        self.histories: dict[str, History] = {}
        self.coverage = Coverage()
        self.trials: list[Trial] = []
        self.notes: list[str] = []
        # The observation of a state at a cut, where the exploration has decided it.
        self.recall: Callable[[Witness, int], int | None] = lambda witness, cut: None
        # The state behind each place that a violation names: by execution, cut and observation.
        self._witnesses: dict[tuple[int, int, int], Witness] = {}

    def say(self, doing: str) -> None:
        self.progress.working(self.cell.name, doing)

    def prepare(self) -> Overlay | None:
        """Set up, capture one whole execution, and check the control. The base, unless the plan is at fault."""
        checker, evidence = self.checker, self.evidence
        self.say("setup")
        base = checker.retrying(lambda: capture.set_up(checker))
        evidence.base = checker.check(
            base, remote.Scenario(None, 0, 0, lambda: remote.fresh(self.cell))
        ).observation
        if base_problem(evidence.base):
            return None
        self.say("run")
        final, evidence.run_output = checker.retrying(
            lambda: capture.run_to_the_end(checker, base, self.folder, CONTROL_TRACE)
        )
        trace = Trace(capture.trace_path(self.folder, CONTROL_TRACE))
        remote.require_a_request(self.cell, trace)
        self.add_history(CONTROL_TRACE, trace)
        control = checker.check(final, remote.at_the_end(self.cell, trace)[0])
        return base if self.passes_control(control) else None

    def passes_control(self, control: Checked) -> bool:
        self.evidence.control, self.evidence.control_trace = control.observation, CONTROL_TRACE
        self.checker.timeout = self.cell.workload.timeout or max(_SHORTEST_TIMEOUT, 10 * control.seconds)
        return not verdict.plan_problem(self.evidence, self.histories)

    def add_history(self, name: str, trace: Trace) -> History:
        assert self.evidence.base
        self.histories[name] = History(self.evidence.base.records, trace.marks(), len(trace.events))
        return self.histories[name]

    def check_state(self, model: BlockCrashModel, witness: Witness, timeout_factor: float = 1) -> Checked:
        """Really check one state, with no short cut."""
        scenario = next(s for s in remote.scenarios(self.cell, model.trace) if s.name == witness.scenario)
        self.coverage.checks += 1
        disk = CrashStateDisk(model, CrashState(witness.upto, witness.changes))
        return self.checker.check(disk, scenario, timeout_factor=timeout_factor)

    def judgement(self) -> verdict.Judgement:
        cell = self.cell
        result = verdict.judge(
            self.evidence, self.histories, cell.promises, cell.coverage, cell.expected_kinds
        )
        for violation, (first, *_) in zip(result.violations, result.showings, strict=True):
            violation.state = self._witnesses.get((first.execution, first.cut, first.observation))
        return result

    def confirm(
        self,
        judgement: verdict.Judgement,
        locate: Callable[[verdict.Showing], tuple[BlockCrashModel, Witness]],
    ) -> list[tuple[Witness, int, int]]:
        """Check each violation a second time, each kind in a fresh guest.

        Returns each second check's state, cut and observation.
        """
        repeated: set[tuple[str, str | None]] = set()
        made = []
        # Replay confirms each of its traces as it finishes it, and `locate` knows that trace alone.
        newest = len(self.evidence.executions) - 1 if self.evidence.method == "replay" else 0
        for violation, showings in zip(judgement.violations, judgement.showings, strict=True):
            open_ = [
                showing for showing in showings if showing.execution >= newest and not violation.confirmed
            ]
            for showing in open_[:_CONFIRMATION_TRIES]:
                if (violation.kind, violation.key) in repeated:
                    break
                self.say(f"confirming {violation.kind}")
                if violation.kind not in {kind for kind, _ in repeated}:
                    self.checker.discard_guest()
                model, witness = locate(showing)
                number = self._repeat(showing, model, witness)
                repeated |= self._breaches_at(showing, number) & self._breaches_at(
                    showing, showing.observation
                )
                made.append((witness, showing.cut, number))
        return made

    def _repeat(self, showing: verdict.Showing, model: BlockCrashModel, witness: Witness) -> int:
        timed_out = self.evidence.observations[showing.observation].timed_out
        checked = self.check_state(model, witness, _PATIENCE_AFTER_TIMEOUT if timed_out else 1)
        number = self.evidence.number(checked.observation)
        repeat = Sighting(number, showing.cut, showing.cut, expected=showing.observation)
        self.evidence.executions[showing.execution].repeats.append(repeat)
        for observation in (showing.observation, number):
            self._witnesses[showing.execution, showing.cut, observation] = witness
        return number

    def _breaches_at(self, showing: verdict.Showing, number: int) -> set[tuple[str, str | None]]:
        history = self.histories[self.evidence.executions[showing.execution].trace]
        strict = verdict.is_strict(self.evidence, history)
        found = breaches(history, self.evidence.observations[number], [(showing.cut, showing.cut)], strict)
        return {(breach.kind, breach.key) for breach in found}
