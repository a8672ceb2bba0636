"""Crashing a prepared cell in the way that its plan asks."""

from testbed.crash import io_errors, late_flush
from testbed.crash.live import Live
from testbed.crash.recovery_crash import crash_recoveries
from testbed.crash.replay import Replay
from testbed.crash.session import CONTROL_TRACE, Study
from testbed.disk.overlay import Overlay
from testbed.trace.format import Trace
from testbed.workload import capture

ERROR_TRACE = "eio"


def crash(study: Study, base: Overlay) -> None:
    if study.cell.crash.method != "replay":
        Live(study, base).run()
        return
    trace = _capture_the_error(study, base) if study.cell.crash.injects_error else CONTROL_TRACE
    replay = Replay(study, trace=trace)
    replay.run()
    if study.cell.journal == late_flush.JOURNAL:
        study.evidence.problem = late_flush.problem(replay.model.trace)
    if study.cell.crash.second_crashes:
        crash_recoveries(study, replay)


def _capture_the_error(study: Study, base: Overlay) -> str:
    """The control ran on a sound disk. This is a second execution."""
    study.say("run, with an error")
    checker = study.checker
    captured = checker.retrying(lambda: capture.run_into_the_error(checker, base, study.folder, ERROR_TRACE))
    io_errors.require_struck(study.cell.crash, [captured.recorder])
    trace = Trace(capture.trace_path(study.folder, ERROR_TRACE))
    study.add_history(ERROR_TRACE, trace)
    study.notes.append(
        f"EIO struck {io_errors.place(trace)}, and run exited with status {captured.running.status}."
    )
    return ERROR_TRACE
