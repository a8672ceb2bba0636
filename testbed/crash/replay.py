"""Method `replay`: capture whole executions, and explore the disks that a power cut in them could have left."""

import time
from collections.abc import Mapping

from testbed.crash import io_errors, late_flush
from testbed.crash.exploration import CLOSING_SECONDS, Exploration
from testbed.crash.method import CrashMethod
from testbed.crash.recovery_crash import crash_recoveries
from testbed.crash.schedule_runner import ScheduleRunner
from testbed.judge.traits import MethodTraits
from testbed.results import Value
from testbed.store.cell_folder import BASELINE_TRACE
from testbed.workload import capture

_ERROR_TRACE = "eio"


class Replay(CrashMethod):
    """Explores one execution for each schedule. The quiet one is the baseline's, unless an I/O error is injected."""

    traits = MethodTraits(
        name="replay",
        live=False,
        keeps_page_cache=False,
        settings=("after", "schedules"),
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
        session, result = self.session, self.result
        schedules = ScheduleRunner(session, result)
        quiet_trace = self._capture_the_error() if session.cell.crash.injects_error else BASELINE_TRACE
        self._after_the_first(schedules.explore_first(quiet_trace))
        schedules.explore_the_rest()
        result.coverage.exhaustive = session.oracle.is_exhaustive(result.evidence)
        result.unfinished |= self._is_near_the_deadline() and not result.coverage.exhaustive

    def _after_the_first(self, first: Exploration) -> None:
        cell, result = self.session.cell, self.result
        if cell.exit_point and first.execution.schedule in (None, "quiet"):
            result.evidence.problem = late_flush.problem(first.model.trace, cell.exit_point)
        if cell.crash.second_crashes:
            result.lookups.clear()
            crash_recoveries(self.session, result, first)

    def _capture_the_error(self) -> str:
        session, guest, prepared = self.session, self.session.guest, self.session.prepared
        session.working("run, with an error")
        setting = prepared.supervised.setting if prepared.supervised else None
        captured = guest.retrying(
            lambda: capture.run_into_the_error(guest, prepared.base, session.folder, _ERROR_TRACE, setting)
        )
        io_errors.require_injected(session.cell.crash, [captured.recorder])
        trace = session.folder.trace(_ERROR_TRACE)
        session.oracle.add_trace(_ERROR_TRACE, trace, prepared.baseline)
        self.result.notes.append(
            f"EIO was injected into {io_errors.describe(trace)}, and run exited with status {captured.running.status}."
        )
        return _ERROR_TRACE

    def _is_near_the_deadline(self) -> bool:
        """Exploration stops shortly before the deadline, with no error."""
        deadline = self.session.cancellation.deadline
        return deadline is not None and time.monotonic() > deadline - CLOSING_SECONDS
