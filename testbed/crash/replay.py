"""Method `replay`: capture one whole execution, and explore the disks that a power cut in it could have left."""

import time
from collections.abc import Mapping

from testbed.crash import io_errors, late_flush
from testbed.crash.exploration import CLOSING_SECONDS, Exploration
from testbed.crash.method import CrashMethod
from testbed.crash.recovery_crash import crash_recoveries
from testbed.judge.traits import MethodTraits
from testbed.results import Value
from testbed.store.cell_folder import BASELINE_TRACE
from testbed.workload import capture

_ERROR_TRACE = "eio"


class Replay(CrashMethod):
    """Explores the baseline's trace; or, if the plan injects an I/O error, that of a second execution."""

    traits = MethodTraits(
        name="replay",
        live=False,
        keeps_page_cache=False,
        settings=("after",),
        not_covered="Undecided crash states, in {cells} whose coverage is not exhaustive.",
    )

    @classmethod
    def label(cls, settings: Mapping[str, Value]) -> str:
        return super().label(settings) + (f" after {settings['after']}" if settings.get("after") else "")

    def crash(self) -> None:
        session, result, cell = self.session, self.result, self.session.cell
        trace = self._capture_the_error() if cell.crash.injects_error else BASELINE_TRACE
        exploration = Exploration(session, result, trace)
        result.coverage, result.lookups[exploration.number] = exploration.coverage, exploration.lookup
        exploration.run()
        if cell.exit_point:
            result.evidence.problem = late_flush.problem(exploration.model.trace, cell.exit_point)
        if cell.crash.second_crashes:
            result.lookups.clear()
            crash_recoveries(session, result, exploration)
        result.unfinished = self._is_near_the_deadline() and not result.coverage.exhaustive

    def _capture_the_error(self) -> str:
        session, guest, prepared = self.session, self.session.guest, self.session.prepared
        session.working("run, with an error")
        captured = guest.retrying(
            lambda: capture.run_into_the_error(guest, prepared.base, session.folder, _ERROR_TRACE)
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
