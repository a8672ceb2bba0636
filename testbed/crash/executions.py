"""Capturing a whole execution of `run`, and exploring it: the two steps of which each schedule is made."""

from dataclasses import replace

from testbed.capture import execution
from testbed.capture.execution import Capture
from testbed.capture.supervision import Setting
from testbed.check.check import Check
from testbed.check.tree_cache import TreeCache
from testbed.crash.allowance import Allowance
from testbed.crash.crash_points import first_allowed
from testbed.crash.exploration import Exploration
from testbed.crash.method import CrashResult
from testbed.crash.recovery_crash import crash_recoveries
from testbed.crash.session import CellSession
from testbed.errors import Inconclusive, SupervisorFailed
from testbed.judge.evidence import Execution
from testbed.spaces.registry import space_of
from testbed.workload import remote


class NotCaptured(Inconclusive):
    """The workload does not work under this setting, even with no crash. The message is part of a sentence."""


class Executions:
    """Those of one cell, beyond the baseline's."""

    def __init__(self, session: CellSession, result: CrashResult) -> None:
        self.session = session
        self.result = result
        self._trees = TreeCache()

    def capture(self, trace: str, setting: Setting | None) -> Capture:
        """Raises `NotCaptured`, and then leaves no file of this trace."""
        try:
            return self._capture(trace, setting)
        except Inconclusive as error:
            self.session.guest.discard()
            self.session.folder.drop_trace(trace)
            if isinstance(error, SupervisorFailed):
                raise
            raise NotCaptured(str(error).partition("\n")[0].rstrip(".")) from None

    def explore(self, explored: Execution) -> None:
        """It joins the evidence."""
        cell = self.session.cell
        # A destination's states have the same names in each execution, and need not be the same.
        trees = TreeCache() if cell.destination else self._trees
        exploration = Exploration(self.session, self.result, explored, Allowance(cell.crash), trees)
        exploration.run()
        if cell.crash.second_crashes and exploration.states.number == 0:
            self.result.lookups.clear()
            crash_recoveries(self.session, self.result, exploration)

    def _capture(self, name: str, setting: Setting | None) -> Capture:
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
        return captured
