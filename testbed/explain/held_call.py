"""Saying which call the schedule `slow` had held by a crash point."""

from testbed.syscalls.holds import Hold
from testbed.syscalls.record import Record, RecordedCall
from testbed.syscalls.wording import describe

_ANY_TIME = "as it may at any time (schedule slow)"


def sentence(record: Record, cut: int) -> str | None:
    """None if nothing had been held by this crash point."""
    # A call at this very crash point may be just after it. If an ack races the call, it makes no difference.
    calls = [one for one in record.calls.values() if one.call.cut <= cut]
    last_call = max((one.call.id for one in calls), default=0)
    begun = [hold for hold in record.holds if not hold.ended and hold.last_call <= last_call]
    if any(hold.before == "change" for hold in record.holds):
        return _held_change(record, begun) if begun else None
    is_patient = any(hold.is_patient for hold in record.holds)
    sites = {hold.site for hold in begun}
    syncs = [one for one in calls if one.call.syncs and (one.call.site in sites or not is_patient)]
    unfinished = [one for one in syncs if not one.returned or one.returned.cut > cut]
    if one := next(reversed(unfinished or syncs), None):
        shown = describe(one)
    elif begun:  # a write that syncs by itself is recorded only when its hold has ended
        shown = _shown(record, begun[-1])
    else:
        return None
    if is_patient:
        return f"The kernel took so long over `{shown}` that other threads' timeouts ran out, {_ANY_TIME}"
    return f"The kernel took long over `{shown}`, and other threads ran ahead of it, {_ANY_TIME}"


def _held_change(record: Record, begun: list[Hold]) -> str:
    hold = max(reversed(begun), key=lambda hold: _how_far_others_got(record, hold))
    return (
        f"The kernel held a thread just before `{_shown(record, hold)}` "
        f"while other threads ran ahead of it, {_ANY_TIME}"
    )


def _how_far_others_got(record: Record, hold: Hold) -> tuple[bool, bool]:
    """Whether they made a sync, and whether the trace went on at all, as it does with a mark."""
    own, before = _held_call(record, hold), record.calls.get(hold.last_call)
    ahead = range(hold.last_call + 1, own.call.id if own else len(record.calls) + 1)
    has_synced = any(record.calls[number].call.syncs for number in ahead if number in record.calls)
    return has_synced, not own or own.call.cut > ((before.returned or before.call).cut if before else 0)


def _held_call(record: Record, hold: Hold) -> RecordedCall | None:
    """A change is recorded when its hold has ended. None if its thread did not live that long."""
    later = (record.calls.get(number) for number in range(hold.last_call + 1, len(record.calls) + 1))
    return next(
        (one for one in later if one and (one.call.thread, one.call.site) == (hold.thread, hold.site)), None
    )


def _shown(record: Record, hold: Hold) -> str:
    return describe(one) if (one := _held_call(record, hold)) else hold.name
