"""Saying what a schedule made the kernel do just before a crash point, and after which call."""

from testbed.capture.schedules import SCHEDULES
from testbed.crash.crash_points import name_mark
from testbed.results import ScheduleName
from testbed.syscalls.record import Action, Record, RecordedCall
from testbed.syscalls.wording import describe
from testbed.trace.format import Trace

_STEPS = {"commit": "committed its metadata", "writeback": "wrote dirty data back"}


def sentence(name: ScheduleName, record: Record, trace: Trace, cut: int) -> str | None:
    """None if the schedule had made no difference by this crash point."""
    what = _slow_sync(record, cut) if SCHEDULES[name].holds_syncs else _last_action(record, trace, cut)
    return f"The kernel {what}, as it may at any time (schedule {name})" if what else None


def _slow_sync(record: Record, cut: int) -> str | None:
    # A call at this very crash point may be just after it. If an ack races the call, it makes no difference.
    syncs = [one for one in record.calls.values() if one.call.syncs and one.call.cut <= cut]
    unfinished = [one for one in syncs if not one.returned or one.returned.cut > cut]
    if not (one := next(reversed(unfinished or syncs), None)):
        return None
    return f"took long over {_shown(one)}, and other threads ran ahead of it"


def _last_action(record: Record, trace: Trace, cut: int) -> str | None:
    begun = [action for action in record.actions if action.cut < cut]
    if not begun:
        return None
    return f"{' and '.join(_STEPS[step] for step in begun[-1].steps)} {_when(begun[-1], record, trace)}"


def _when(action: Action, record: Record, trace: Trace) -> str:
    if one := record.calls.get(action.call or 0):
        return f"right {action.moment} {_shown(one)}"
    if action.moment == "end":
        return "when run had exited"
    return f"at {name_mark(next((mark for cut, mark in reversed(trace.marks()) if cut <= action.cut), None))}"


def _shown(one: RecordedCall) -> str:
    return f"`{describe(one)}`"
