"""Method `replay`: capture whole executions, and explore the disks that a power cut in them could have left."""

from collections.abc import Mapping
from dataclasses import replace

from testbed.capture import execution
from testbed.capture.schedules import QUIET
from testbed.capture.supervision import Setting
from testbed.check.check import Check
from testbed.check.tree_cache import TreeCache
from testbed.crash import schedule_turns
from testbed.crash.allowance import Allowance
from testbed.crash.crash_points import first_allowed, name_failed_requests
from testbed.crash.exploration import Exploration
from testbed.crash.method import CrashMethod
from testbed.crash.recovery_crash import crash_recoveries
from testbed.errors import Inconclusive, SupervisorFailed
from testbed.judge.evidence import Execution, ScheduleOutcome
from testbed.judge.traits import MethodTraits
from testbed.results import ScheduleName, Value
from testbed.spaces.registry import space_of
from testbed.store.cell_folder import BASELINE_TRACE
from testbed.workload import remote

_ERROR_TRACE = "eio"


class Replay(CrashMethod):
    """Explores one execution for each schedule. The quiet one is the baseline's, unless an I/O error is injected."""

    traits = MethodTraits(
        name="replay",
        live=False,
        keeps_page_cache=False,
        settings=("after",),
        not_covered="Undecided crash states, in {cells} whose coverage is not exhaustive.",
    )

    @classmethod
    def label(cls, settings: Mapping[str, Value]) -> str:
        after = f" after {settings['after']}" if settings.get("after") else ""
        return (
            super().label(settings)
            + after
            + (f", {settings['schedules']}" if "schedules" in settings else "")
        )

    def crash(self) -> None:
        session, evidence = self.session, self.result.evidence
        trees = TreeCache()
        if not session.cell.schedules:
            self._explore(Execution(BASELINE_TRACE), trees)
        for name, setting in schedule_turns.turns(session, self.result):
            if trace := self._trace_under(name, setting):
                self._explore(explored := Execution(trace, schedule=name), trees)
                evidence.schedules[name] = schedule_turns.outcome_of(setting, explored.basic_decided)

    def _explore(self, explored: Execution, trees: TreeCache) -> None:
        session, cell = self.session, self.session.cell
        # A destination's states have the same names in each execution, and need not be the same.
        trees = TreeCache() if cell.destination else trees
        exploration = Exploration(session, self.result, explored, Allowance(cell.crash), trees)
        exploration.run()
        if cell.crash.second_crashes and exploration.states.number == 0:
            self.result.lookups.clear()
            crash_recoveries(session, self.result, exploration)

    def _trace_under(self, name: ScheduleName, setting: Setting | None) -> str | None:
        """None if the workload does not work under this schedule. The others may still show a failure."""
        session = self.session
        if name == QUIET.name:
            return self._capture_the_error(setting) if session.cell.injects_error else BASELINE_TRACE
        try:
            self._capture(name, setting)
        except Inconclusive as error:
            session.guest.discard()
            session.folder.drop_trace(name)
            if isinstance(error, SupervisorFailed):
                raise
            problem = str(error).partition("\n")[0].rstrip(".")
            self.result.evidence.schedules[name] = ScheduleOutcome("left-out", f"under it, {problem}")
            return None
        return name

    def _capture(self, name: ScheduleName, setting: Setting | None) -> None:
        """As for the baseline, what is wrong with no crash is not a crash's doing."""
        session, cell, prepared = self.session, self.session.cell, self.session.prepared
        session.working(f"{name}, run")
        captured = session.guest.retrying(
            lambda: execution.run_to_the_end(session.guest, prepared.base, session.folder, name, setting)
        )
        final = captured.recorder.live
        space_of(cell).adopt(session.recovery, session.folder, name, final)
        trace = session.folder.trace(name)
        first_allowed(cell.crash.after, trace)
        remote.require_a_request(cell, trace)
        session.oracle.add_trace(name, trace, prepared.baseline)
        seen = session.recovery.check(Check(final, remote.at_the_end(cell, trace)[0])).observation
        whole = replace(prepared.baseline, after_run=seen, trace=name, run_output=captured.running.output)
        if problem := session.oracle.baseline_problem(whole):
            raise problem

    def _capture_the_error(self, setting: Setting | None) -> str:
        session, guest, prepared = self.session, self.session.guest, self.session.prepared
        session.working("run, with an error")
        captured = guest.retrying(
            lambda: execution.run_into_the_error(guest, prepared.base, session.folder, _ERROR_TRACE, setting)
        )
        self.require_faults_struck([_ERROR_TRACE])
        trace = session.folder.trace(_ERROR_TRACE)
        session.oracle.add_trace(_ERROR_TRACE, trace, prepared.baseline)
        self.result.notes.append(
            f"EIO was injected into {name_failed_requests(trace)}, "
            f"and run exited with status {captured.running.status}."
        )
        return _ERROR_TRACE
