"""Methods `reset` and `kill`: strike a running workload, and recover on what is left.

Each trial is one execution and one crash state, so a record that survives them all is still unproven.
"""

from functools import partial
from random import Random

from testbed.crash import crash_points, io_errors
from testbed.crash.session import CONFIRMATION_ROUNDS, CONTROL_TRACE, Study, witness_of
from testbed.disk.crash_states import BlockCrashModel, CrashState, CrashStateDisk
from testbed.disk.overlay import Overlay
from testbed.disk.recorder import Recorder
from testbed.errors import Inconclusive
from testbed.judge.durability import Damage
from testbed.judge.evidence import OUTCOME_PREFIX, Execution, Sighting
from testbed.judge.history import History
from testbed.judge.records import PROMISE_OF, Breach, breaches
from testbed.judge.verdict import Showing, is_strict
from testbed.results import Trial, Witness
from testbed.trace.format import Trace
from testbed.trace.marks import Mark
from testbed.vm.agent.command import Stop
from testbed.workload import capture, remote

_MAX_CLASS_CHECKS = 24  # for each trial
_UNCLASSED = (
    "Some damaged records were not checked at their acks. They are listed as unsynced, and may be unflushed or "
    "fragile. Method replay tells them apart."
)


class _Trigger:
    def __init__(self, moment: crash_points.CrashPoint) -> None:
        self._moment, self._counted = moment, 0
        self._mark: Mark | None = None
        self.too_late = False  # run exited during the delay

    @property
    def reached(self) -> bool:
        return self._counted >= self._moment.count

    def __call__(self, mark: Mark) -> Stop | None:
        if self.reached or not self._moment.counts(mark):
            return None
        self._counted += 1
        self._mark = mark
        if not self.reached:
            return None
        return Stop.HOLD if self._moment.delay is None else Stop.ANSWER

    def place(self) -> str:
        mark, delay = self._mark, self._moment.delay
        if not self.reached or self.too_late:
            return "after run had exited"
        where = io_errors.named(mark)
        return f"at {where}" if delay is None else f"{delay * 1000:.0f} ms after {where}"


class Live:
    def __init__(self, study: Study, base: Overlay) -> None:
        self._study, self._base, self._crash = study, base, study.cell.crash
        self._witnesses: dict[tuple[int, int], Witness] = {}  # by execution and observation
        self._erring: list[Recorder] = []
        self._missed: list[crash_points.CrashPoint] = []

    def run(self) -> None:
        study = self._study
        chosen = crash_points.choose(self._crash, Trace(capture.trace_path(study.folder, CONTROL_TRACE)))
        crash_points.require_begins(study.histories[CONTROL_TRACE])
        if not study.histories[CONTROL_TRACE].has_begins:
            study.notes.append("The workload marks no begins, so unknown keys and values were not checked.")
        for number, moment in enumerate(chosen, 1):
            study.say(f"trial {number} of {len(chosen)}")
            study.checker.retrying(partial(self._trial, f"trial-{number}", moment))
            study.coverage.states = study.coverage.decided = str(number)
            promised = (
                any(PROMISE_OF[kind] in study.cell.promises for kind in t.kinds) for t in study.trials
            )
            study.coverage.violating = str(sum(promised))
        study.evidence.basic = True
        for _ in range(CONFIRMATION_ROUNDS):
            study.confirm(study.judgement(), self._locate)
            # After `kill`, a second check mounts anew, so what it alone sees is not the kill's doing.
            if self._crash.method == "kill" or not self._keep_surprises():
                break
        io_errors.require_struck(self._crash, self._erring)
        self._require_reached(len(chosen))

    def _keep_surprises(self) -> bool:
        """What only a second check saw is a sighting too. True if there was any."""
        known = len(self._witnesses)
        for number, execution in enumerate(self._study.evidence.executions):
            for repeat in execution.repeats:
                if repeat.expected is not None and (number, repeat.observation) not in self._witnesses:
                    self._witnesses[number, repeat.observation] = self._witnesses[number, repeat.expected]
                    execution.sightings.append(Sighting(repeat.observation, repeat.first, repeat.last))
        return len(self._witnesses) > known

    def _require_reached(self, trials: int) -> None:
        """A workload may well make fewer acks in one execution than in another, but then some trial strikes."""
        missed = self._missed if self._crash.at == "points" or len(self._missed) == trials else []
        if missed and not self._crash.injects_error:
            what = f"the point {missed[0].name!r}" if missed[0].name else "the mark to strike at"
            raise Inconclusive(
                f"run exited before {what}, which the control had reached. Make the same marks each time."
            )

    def _trial(self, name: str, moment: crash_points.CrashPoint) -> None:
        study, trigger = self._study, _Trigger(moment)
        left = self._strike(name, moment, trigger)
        model = capture.load_model(study.folder, name)
        history, cut = study.add_history(name, model.trace), model.last_cut
        state = self._with_cache_lost(model, name) if self._loses_cache else CrashState(cut)
        execution, found = Execution(name), []
        for index, scenario in enumerate(remote.at_the_end(study.cell, model.trace)):
            study.coverage.checks += 1
            if self._crash.method == "kill" and index == 0:
                checked = study.checker.check_mounted(scenario)
            else:
                disk = CrashStateDisk(model, state) if self._loses_cache else left
                checked = study.checker.check(disk, scenario)
            number = study.evidence.number(checked.observation)
            execution.sightings.append(Sighting(number, cut, cut))
            self._witnesses[len(study.evidence.executions), number] = witness_of(state, scenario)
            found += breaches(history, checked.observation, [(cut, cut)], is_strict(study.evidence, history))
        if self._crash.method == "reset":
            self._look_at_acks(execution, model, history, found)
        study.evidence.executions.append(execution)
        kinds = list(dict.fromkeys(breach.kind for breach in found))
        seen = (study.evidence.observations[sighting.observation] for sighting in execution.sightings)
        claims = (
            f"{key.removeprefix(OUTCOME_PREFIX)} {value}" for one in seen for key, value in one.outcomes
        )
        outcomes = list(dict.fromkeys(claims))
        struck = "; EIO struck ".join(filter(None, (trigger.place(), io_errors.place(model.trace))))
        self._missed += [] if trigger.reached else [moment]
        study.trials.append(Trial(trace=name, cut=cut, struck=struck, kinds=kinds, outcomes=outcomes))

    @property
    def _loses_cache(self) -> bool:
        return self._crash.method == "reset" and self._crash.lose_cache

    def _strike(self, name: str, moment: crash_points.CrashPoint, trigger: _Trigger) -> Overlay:
        """Returns the disk as the crash left it."""
        checker = self._study.checker
        with capture.capturing(checker, self._base, self._study.folder, name, trigger) as captured:
            if not trigger.reached:
                captured.proceed()
            if moment.delay:
                captured.running.linger(moment.delay)
                trigger.too_late = captured.running.status is not None
            if self._crash.method == "kill":
                captured.running.end(kill=True)
                # Changes nothing that recover sees, and puts the page cache in the trace for a second check.
                checker.guest.sync()
            left = captured.recorder.stop()
            if self._crash.method == "reset":
                checker.guest.reset()
        captured.verify()
        if self._crash.injects_error:
            self._erring.append(captured.recorder)
        if self._crash.method == "reset":
            checker.guest.await_boot()
            checker.launcher.upload_payload(checker.guest)
        return left

    def _with_cache_lost(self, model: BlockCrashModel, name: str) -> CrashState:
        """The first trial loses all that was pending; the others, a seeded part."""
        if not self._study.trials:
            return model.dropped(model.last_cut)
        random = Random(f"{self._crash.seed} {name}")
        choices = model.epochs[-1].choices
        return model.state(
            model.last_cut, {s: random.choice(list(options)) for s, options in choices.items()}
        )

    def _look_at_acks(
        self, execution: Execution, model: BlockCrashModel, history: History, found: list[Breach]
    ) -> None:
        """A class says how a record stood at its ack, which a later crash does not show. The trace does."""
        damage, seen = Damage(found), {}
        acks = [
            record.ack for record in history.records if record.ack and damage.to(record, history.last_cut)
        ]
        if not self._loses_cache:
            seen[model.fingerprint(CrashState(model.last_cut))] = execution.sightings[0].observation
        scenarios = remote.scenarios(self._study.cell, model.trace)
        for ack in acks:
            scenario = next(scenario for scenario in scenarios if scenario.first <= ack <= scenario.last)
            states = [(CrashState(ack), execution.kept), (model.dropped(ack), execution.dropped)]
            for state, sightings in states[: 1 + self._loses_cache]:
                identity = model.fingerprint(state)
                if (identity not in seen and len(seen) < _MAX_CLASS_CHECKS) or scenario.name:
                    checked = self._study.check_state(model, witness_of(state, scenario))
                    seen[identity] = self._study.evidence.number(checked.observation)
                if identity in seen:
                    sightings.append(Sighting(seen[identity], ack, ack))
                elif _UNCLASSED not in self._study.notes:
                    self._study.notes.append(_UNCLASSED)

    def _locate(self, showing: Showing) -> tuple[BlockCrashModel, Witness]:
        name = self._study.evidence.executions[showing.execution].trace
        witness = self._witnesses[showing.execution, showing.observation]
        return capture.load_model(self._study.folder, name), witness
