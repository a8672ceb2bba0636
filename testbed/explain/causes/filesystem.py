"""The cause `filesystem`: the damage is the filesystem's own, and no call of the program's would prevent it."""

from testbed.disk.crash_states import CrashState
from testbed.explain.causes.cause import Cause, CauseKind, undecided
from testbed.explain.causes.no_flush import NO_FLUSH
from testbed.explain.causes.rule import Situation, rule
from testbed.explain.causes.sentences import file
from testbed.explain.context import ViolationContext

FILESYSTEM = CauseKind("filesystem")

_MAX_COMPARED = 20  # files


@rule(Situation.FILESYSTEM_DAMAGED)
def kernel_failure(context: ViolationContext) -> Cause | None:
    """A hang or an oops may come from anywhere in the guest, so it is not put down to the filesystem."""
    if context.explanation.seen.kernel_failed:
        return undecided("the guest hung or its kernel crashed, and nothing shows what brought that about")
    return None


@rule(Situation.FILESYSTEM_DAMAGED)
def damaged_filesystem(context: ViolationContext) -> Cause | None:
    """It does not mount or fails fsck. That is its own fault only if its flushes were obeyed."""
    if context.held and not context.syncs_reach_the_disk:
        option = context.cell.filesystem.no_barrier_option
        why = f"it is mounted with {option}" if option else "the disk ignores them"
        return Cause(NO_FLUSH, f"The filesystem relies on flushes to order its own writes, and {why}")
    if context.held and not context.cell.workload.run and len(context.model.epochs) == 1:
        return undecided("the trace has no flush, and it does not say how the filesystem was mounted")
    return _filesystem(context, "a crash at this point leaves its structures inconsistent")


@rule(Situation.CACHE_LOST)
def stale_bytes(context: ViolationContext) -> Cause | None:
    """The crash state gives a file a new sector, without the data that was meant for it."""
    if not (sectors := context.dropped_data):
        return None
    before = context.inspector.held(context.model.dropped(context.cut), sectors)
    if not (new := {sector: path for sector, path in sectors.items() if path not in before[sector].paths}):
        return None
    after = context.inspector.held(context.state, new)
    if path := next((path for sector, path in new.items() if path in after[sector].paths), None):
        if not context.syncs_reach_the_disk:
            return damaged_filesystem.find(context)
        what = f"it pointed {file(path)} at new sectors before their data was flushed"
        return _filesystem(context, f"{what}, so the file shows bytes that the program never wrote there")
    return None


@rule(Situation.DAMAGED_LATER)
def synced_bytes_changed(context: ViolationContext) -> Cause | None:
    """Bytes that were safe at the last ack are gone, though the program has only added to their file since."""
    ack = context.ack_before(context.cut)
    first, last = context.before(ack), context.through(context.cut)
    since = [c for c in context.changes.all if c.index < last and (c.index >= first or c.synced >= first)]
    harmless = {c.path for c in since if c.what == "write"} - {
        path
        for c in since
        if c.replaces or c.is_name or c.file.mapped < last
        for path in (c.path, c.old_path)
    }
    moved = any(change.is_name and change.file.is_folder for change in since)
    if not harmless or moved or context.changes.blind < last:
        return None
    safe = context.model.dropped(ack) if ack else CrashState(0)
    listing = context.inspector.listing(safe)
    sizes = {p: listing[p].size for p in sorted(harmless)[:_MAX_COMPARED] if p in listing and listing[p].size}
    if not sizes:
        return None
    good, bad = context.inspector.checksums(safe, sizes), context.inspector.checksums(context.state, sizes)
    if path := next((path for path in sizes if good[path] != bad[path]), None):
        if not context.syncs_reach_the_disk:
            return damaged_filesystem.find(context)
        what = f"the first {sizes[path]:,} bytes of {file(path)} were safely on the disk"
        return _filesystem(context, f"{what}, and the crash changed them, though the program only appended")
    return None


def _filesystem(context: ViolationContext, what: str) -> Cause:
    torn = (
        " (with sector = 512, its own blocks can tear)"
        if context.model.sector < 4096 and context.held
        else ""
    )
    return Cause(FILESYSTEM, f"The damage is {context.cell.filesystem.type}'s own: {what}{torn}")
