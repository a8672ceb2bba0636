"""The cause `rename-before-sync`, where the crash fell while the program was replacing a file."""

from testbed.explain.causes.blame import RENAME_BEFORE_SYNC, matters, renamed_after
from testbed.explain.causes.cause import Cause
from testbed.explain.causes.rule import Situation, rule
from testbed.explain.causes.sentences import done, left
from testbed.explain.context import ViolationContext
from testbed.syscalls.changes import Change

_MAX_RENAMES = 20


@rule(Situation.DAMAGED_LATER)
def renamed_early(context: ViolationContext) -> Cause | None:
    """A rename reached the disk, and the data that it was to publish did not."""
    calls, sure = context.begun(context.cut), context.before(context.cut)
    writes = {
        c.file: c for c in context.changes.all if c.what == "write" and c.index < calls and c.synced >= sure
    }
    for write in list(writes.values())[::-1][:_MAX_RENAMES]:
        rename = renamed_after(write, calls)
        if rename and rename.index < write.synced:
            entry = context.crashed.get(rename.path)
            if (
                entry
                and entry.size < write.size
                and _is_new(context, rename, entry.inode)
                and matters(context, rename)
            ):
                sentence = f"{done(rename)} before its data was synced, and {left(entry.size, write.size)}"
                return Cause(RENAME_BEFORE_SYNC, sentence, context.changes.calls[rename.index])
    return None


def _is_new(context: ViolationContext, rename: Change, inode: int) -> bool:
    """A short file at that name may also be an older one, whole."""
    size = context.crashed[rename.path].size
    older = [
        c
        for c in context.changes.all
        if c.what == "rename" and c.path == rename.path and c.index < rename.index
    ]
    first = context.changes.before.get(rename.path)
    return not (first and (first.inode, first.size) == (inode, size)) and all(c.size != size for c in older)
