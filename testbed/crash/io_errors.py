"""`fail_write` and `fail_flush`: whether the error struck, and where."""

from collections.abc import Sequence

from testbed.base import text
from testbed.disk import recorder
from testbed.errors import Inconclusive
from testbed.plan.tables.crash import CrashTable
from testbed.trace.format import Trace
from testbed.trace.marks import Mark


def require_struck(crash: CrashTable, disks: Sequence[recorder.Recorder]) -> None:
    """A cell that never met its error has not passed."""
    for request, number in (("write", crash.fail_write), ("flush", crash.fail_flush)):
        if number and not any(request in disk.failed for disk in disks):
            most = max(disk.requests[request] for disk in disks)
            advice = f"Lower fail_{request}" if most else "Make run sync, or set [crash] provoke"
            raise Inconclusive(
                f"{request} {number} was to fail, but the disk got only {most} before the crash. {advice}."
            )


def place(trace: Trace) -> str:
    """Each failed request, with the mark before it; empty if none failed."""
    places = []
    for cut, note in trace.notes(recorder.SOURCE):
        outcome, request = note["event"].split()
        if outcome == "failed":
            before = [mark for at, mark in trace.marks() if at < cut]
            places.append(f"a {request} after {named(before[-1] if before else None)}")
    return " and ".join(places)


def named(mark: Mark | None) -> str:
    if mark is None:
        return "the start"
    return f"the {mark.verb}{' ' if mark.verb == 'point' else ' of '}{text.quoted(mark.key)}"
