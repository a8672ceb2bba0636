"""Capturing a whole execution of `run`, and exploring it: the two steps of which each schedule is made."""

from collections.abc import Callable
from dataclasses import replace

from testbed.capture import execution
from testbed.capture.execution import Capture
from testbed.capture.supervision import Setting
from testbed.check.tree_cache import UnlessKnown
from testbed.crash.allowance import Allowance
from testbed.crash.crash_points import scope_of
from testbed.crash.exploration import Exploration
from testbed.crash.method import CrashResult
from testbed.crash.session import CellSession
from testbed.errors import Inconclusive, SupervisorFailed
from testbed.judge.baseline import NothingAcknowledged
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

    def capture(self, trace: str, setting: Setting | None) -> Capture:
        """Raises `NotCaptured`, and then leaves no file of this trace."""
        return self.capture_if(lambda captured: True, trace, setting)[0]

    def capture_if(
        self, is_wanted: Callable[[Capture], bool], trace: str, setting: Setting | None
    ) -> tuple[Capture, bool]:
        """As `capture`. Also says whether the trace is kept: one that is not wanted costs no check."""
        session = self.session
        session.working(f"{trace}, run")
        try:
            captured = session.guest.retrying(
                lambda: execution.run_to_the_end(
                    session.guest, session.prepared.base, session.folder, trace, setting, session.life
                )
            )
            if not (is_kept := is_wanted(captured) and self._adopt(trace, captured)):
                session.folder.drop_trace(trace)
            return captured, is_kept
        except Inconclusive as error:
            self.session.guest.discard()
            self.session.folder.drop_trace(trace)
            if isinstance(error, SupervisorFailed):
                raise
            raise NotCaptured(str(error).partition("\n")[0].rstrip(".")) from None

    def explore(self, explored: Execution) -> None:
        """It joins the evidence."""
        allowance = Allowance(self.session.cell.crash, self.session.budget_share)
        exploration = Exploration(self.session, self.result, explored, allowance)
        exploration.run()
        if model := exploration.space.as_a_model():
            self.result.model = explored.trace, model
        else:
            for tree, one in exploration.recovered().items():
                self.result.recovered.setdefault(tree, one)

    def _adopt(self, name: str, captured: Capture) -> bool:
        """As for the baseline, what is wrong with no crash is not a crash's doing.

        Returns False if `run` has stopped with an error before there was anything to explore.
        """
        session, cell, prepared = self.session, self.session.cell, self.session.prepared
        has_stopped_early = bool(captured.running.status)
        final = captured.recorder.live
        space_of(cell).adopt(session.recovery, session.folder, name, final)
        trace = session.folder.trace(name)
        try:
            scope_of(cell, trace)
            remote.require_a_request(cell, trace)
        except Inconclusive:
            if has_stopped_early:
                return False
            raise
        session.oracle.add_trace(name, trace, prepared.baseline)
        if has_stopped_early:  # so its end need not be as the baseline's
            return True
        check = UnlessKnown(final, remote.at_the_end(cell, trace)[0], trees=session.trees_of_one_execution())
        seen = session.recovery.check(check).observation
        whole = replace(prepared.baseline, after_run=seen, trace=name, run_output=captured.running.output)
        problem = session.oracle.baseline_problem(whole)
        may_refuse = captured.supervision and captured.supervision.lets_run_fail
        if problem and not (may_refuse and isinstance(problem, NothingAcknowledged)):
            raise problem
        return True
