"""The causes in which the program left a change unsynced.

Each rule finds the changes that were pending at some moment, and `blame` names the cause from them.
"""

from testbed.base import text
from testbed.explain.causes.blame import FILE_NOT_SYNCED, blame, suspects
from testbed.explain.causes.cause import Cause
from testbed.explain.causes.rule import Situation, rule
from testbed.explain.causes.sentences import file, some
from testbed.explain.context import ViolationContext
from testbed.syscalls.changes import Change
from testbed.trace.marks import STEP_KEY
from testbed.workload.run_line import EXIT


@rule(Situation.UNSAFE_AT_ACK)
def at_its_ack(context: ViolationContext) -> Cause | None:
    """Changes were pending when the record was acknowledged."""
    assert context.record and context.record.ack
    return _pending_at(context, context.record.ack)


@rule(Situation.DAMAGED_LATER)
def at_a_promise(context: ViolationContext) -> Cause | None:
    """The damage is there at an ack, with no later work begun; or at the point from which the plan crashes."""
    if context.cut and _is_a_promise(context, context.cut):
        return _pending_at(context, context.cut)
    return None


@rule(Situation.CACHE_LOST)
def dropped_data(context: ViolationContext) -> Cause | None:
    """The crash dropped data of a file that was not synced by the last promise."""
    promises = [
        cut for cut, mark in context.history.marks if cut <= context.cut and _is_a_promise(context, cut)
    ]
    if not promises or not (paths := set(context.dropped_data.values())):
        return None
    calls = context.before(promises[-1])
    pending = [c for c in context.changes.pending(calls) if c.what == "write" and c.file.name(calls) in paths]
    pending = [change for change in pending if change.synced >= context.before(context.cut)]
    return blame(context, pending, calls, _when(context, promises[-1]))


@rule(Situation.DAMAGED_LATER)
def overtaken(context: ViolationContext) -> Cause | None:
    """One file was synced while an earlier change to another was not, and recover needs them in order."""
    calls = context.near(context.cut)
    sync = max((index for index in context.changes.syncs if index < calls), default=None)
    if sync is None:
        return None
    pending = [change for change in context.changes.pending(calls) if change.index < sync]
    synced = {change.file for change in context.changes.all if change.synced == sync}
    call = context.changes.calls[sync]
    found = suspects(context, [change for change in pending if change.file not in synced], calls)
    return blame(context, found, calls, f"before the {call.name} of {file(call.path or '.')}")


@rule(Situation.UNSAFE_AT_ACK)
def mapped(context: ViolationContext) -> Cause | None:
    """Stores to a mapping make no call, so all that shows is a mapped file that no call synced."""
    record = context.record
    if not record or not record.ack:
        return None
    first, last = context.before(record.begin or context.ack_before(record.ack)), context.before(record.ack)
    if any(first <= index < last for index in context.changes.syncs) or context.changes.blind < last:
        return None
    open_ = ((one, one.name(last)) for one in context.changes.mapped if one.mapped < last)
    stores = [Change(one.mapped, "write", one, path, one.size) for one, path in open_ if path]
    if not (found := stores and context.read_by_recover(stores, last)):
        return None
    return Cause(
        FILE_NOT_SYNCED,
        f"{some([file(change.path) for change in found])} was mapped for writing, "
        f"and was not synced before the ack of {text.quoted(record.key)}",
        context.changes.calls[found[0].index],
    )


def _pending_at(context: ViolationContext, promise: int) -> Cause | None:
    """`promise` is the crash point of a mark by which all was to be safe."""
    calls = context.before(promise)
    pending = [c for c in context.changes.pending(calls) if c.synced >= context.before(context.cut)]
    return blame(context, suspects(context, pending, calls), calls, _when(context, promise))


def _is_a_promise(context: ViolationContext, cut: int) -> bool:
    mark = context.model.trace.events[cut - 1].mark
    return bool(mark and (mark.verb == "ack" or (mark.verb, mark.key) == ("point", context.cell.crash.after)))


def _when(context: ViolationContext, cut: int) -> str:
    mark = context.model.trace.events[cut - 1].mark
    assert mark
    if context.cell.exit_point:
        return "before the command exited"
    if mark.key == STEP_KEY or (context.cell.marks_steps and mark.key == EXIT):
        return f"before {f'step {mark.value}' if mark.value and len(context.cell.workload.steps) > 1 else 'run'} exited"
    return f"before the {'ack of' if mark.verb == 'ack' else mark.verb} {text.quoted(mark.key)}"
