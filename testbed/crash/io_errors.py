"""`[crash] fail_write` and `fail_flush`: whether the error was injected, and where."""

from collections.abc import Sequence

from testbed.crash.crash_points import name_mark
from testbed.disk.recorder import Recorder
from testbed.errors import Inconclusive
from testbed.plan.tables.crash import CrashTable
from testbed.trace.disk_faults import failed_requests
from testbed.trace.format import Trace


def require_injected(crash: CrashTable, disks: Sequence[Recorder]) -> None:
    """Raise unless some execution reached the request that was to fail. Otherwise a pass would mean nothing."""
    for request, number in (("write", crash.fail_write), ("flush", crash.fail_flush)):
        if number and not any(request in disk.failed for disk in disks):
            most = max(disk.requests[request] for disk in disks)
            advice = f"Lower fail_{request}" if most else "Make run sync, or set [crash] provoke"
            raise Inconclusive(
                f"{request} {number} was to fail, but the disk got only {most} before the crash. {advice}."
            )


def describe(trace: Trace) -> str:
    """Each failed request, with the mark before it; empty if none failed."""
    places = []
    for cut, request in failed_requests(trace):
        before = [mark for at, mark in trace.marks() if at < cut]
        places.append(f"a {request} after {name_mark(before[-1] if before else None)}")
    return " and ".join(places)
