"""What happened before a violation that needs a restart, in order: the first crash, recovery, and the second run."""

from collections.abc import Iterator

from testbed.crash.crash_points import name_mark
from testbed.explain.causes.sentences import some
from testbed.syscalls.record import Record
from testbed.syscalls.wording import describe
from testbed.trace.format import Trace
from testbed.trace.restart import Restart


def sentences(
    restart: Restart, trace: Trace, record: Record | None, cut: int, is_stuck: bool
) -> Iterator[str]:
    """`cut` is the violation's crash point."""
    last = next((mark for at, mark in reversed(trace.marks()) if at < restart.at), None)
    if restart.killed_before:
        yield f"First the process was killed just before {restart.killed_before}, and the power stayed on"
    else:
        yield "First the power failed " + (f"after {name_mark(last)}" if last else "during run")
    again = "" if restart.killed_before else " again"
    if restart.second_run is None:
        yield f"Recovery began{_changes(record, restart.at, cut)}, and then the power failed{again}"
        return
    changes = _changes(record, restart.at, restart.second_run)
    yield f"Recovery ran{changes or (', and changed nothing' if record else '')}"
    if restart.stops_at_errors:
        yield "A command of the second run failed, though its step ignored that and exited with 0"
    if is_stuck:
        return
    acks = [mark for at, mark in trace.marks() if restart.second_run < at <= cut and mark.verb == "ack"]
    how_far = "to its end" if cut >= len(trace.events) or not acks else f"up to {name_mark(acks[-1])}"
    yield f"The program ran a second time, {how_far}, and then the power failed{again}"


def _changes(record: Record | None, first: int, end: int) -> str:
    made = [
        f"`{describe(one)}`"
        for one in (record.calls.values() if record else ())
        if first <= one.call.cut < end and one.call.effect != "none" and not one.has_failed
    ]
    return f", with {some(list(dict.fromkeys(made)))}" if made else ""
