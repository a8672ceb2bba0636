"""Causes in which the program left a change unsynced, or never made it."""

from testbed.base import text
from testbed.crash import late_flush
from testbed.explain.causes.blame import blame, one_file, suspects
from testbed.explain.causes.sentences import Cause, file, some
from testbed.explain.context import Case
from testbed.syscalls.changes import Change


def at_its_ack(case: Case) -> Cause | None:
    assert case.record and case.record.ack
    return _pending_at(case, case.record.ack)


def at_a_promise(case: Case) -> Cause | None:
    """The damage is there at an ack, with no later work begun; or at the point from which the plan crashes."""
    if case.cut and _is_a_promise(case, case.cut):
        return _pending_at(case, case.cut)
    return None


def dropped_data(case: Case) -> Cause | None:
    promises = [cut for cut, mark in case.history.marks if cut <= case.cut and _is_a_promise(case, cut)]
    if not promises or not (paths := set(case.dropped_data.values())):
        return None
    calls = case.before(promises[-1])
    pending = [c for c in case.changes.pending(calls) if c.what == "write" and c.file.name(calls) in paths]
    pending = [change for change in pending if change.synced >= case.before(case.cut)]
    return blame(case, pending, calls, _when(case, promises[-1]))


def overtaken(case: Case) -> Cause | None:
    """One file was synced while an earlier change to another was not, and recover needs them in order."""
    calls = case.near(case.cut)
    sync = max((index for index in case.changes.syncs if index < calls), default=None)
    if sync is None:
        return None
    pending = [change for change in case.changes.pending(calls) if change.index < sync]
    synced = {change.file for change in case.changes.all if change.synced == sync}
    call = case.changes.calls[sync]
    found = suspects(case, [change for change in pending if change.file not in synced], calls)
    return blame(case, found, calls, f"before the {call.name} of {file(call.path or '.')}")


def not_written(case: Case) -> Cause | None:
    record, changes = case.record, case.changes
    if not record or not record.ack:
        return None
    # With no begin, the record may have been written at any time before its ack.
    first, last = case.before(record.begin or 0), case.before(record.ack)
    if changes.blind < last or any(one.mapped < last for one in changes.mapped):
        return None
    made = [change for change in changes.all if first <= change.index < last]
    if made and (
        one_file(case, last)
        or case.named_by_the_key(made, last)
        or case.read_by_recover(made, last, any_will_do=True)
    ):
        return None
    span = "Between the begin and the ack" if record.begin else "Before the ack"
    what = "changed no file that recover reads" if made else "changed no file"
    return Cause(
        "not-written",
        f"{span} of {text.quoted(record.key)} the program {what}: it had not written the record yet",
    )


def mapped(case: Case) -> Cause | None:
    """Stores to a mapping make no call, so all that shows is a mapped file that no call synced."""
    record = case.record
    if not record or not record.ack:
        return None
    first, last = case.before(record.begin or case.ack_before(record.ack)), case.before(record.ack)
    if any(first <= index < last for index in case.changes.syncs) or case.changes.blind < last:
        return None
    open_ = ((one, one.name(last)) for one in case.changes.mapped if one.mapped < last)
    stores = [Change(one.mapped, "write", one, path, one.size) for one, path in open_ if path]
    if not (found := stores and case.read_by_recover(stores, last)):
        return None
    return Cause(
        "file-not-synced",
        f"{some([file(change.path) for change in found])} was mapped for writing, "
        f"and was not synced before the ack of {text.quoted(record.key)}",
        case.changes.calls[found[0].index],
    )


def _pending_at(case: Case, promise: int) -> Cause | None:
    """`promise` is the cut of a mark by which all was to be safe."""
    calls = case.before(promise)
    pending = [c for c in case.changes.pending(calls) if c.synced >= case.before(case.cut)]
    return blame(case, suspects(case, pending, calls), calls, _when(case, promise))


def _is_a_promise(case: Case, cut: int) -> bool:
    mark = case.model.trace.events[cut - 1].mark
    return bool(mark and (mark.verb == "ack" or (mark.verb, mark.key) == ("point", case.cell.crash.after)))


def _when(case: Case, cut: int) -> str:
    mark = case.model.trace.events[cut - 1].mark
    assert mark
    if case.cell.journal == late_flush.JOURNAL:
        return "before the command exited"
    return f"before the {'ack of' if mark.verb == 'ack' else mark.verb} {text.quoted(mark.key)}"
