"""The causes `filesystem` and `no-flush`: the program did its part, and no call of its own would prevent the damage."""

import posixpath

from testbed.explain.causes.cause import Cause, CauseKind, undecided
from testbed.explain.causes.flushes import Flushes
from testbed.explain.causes.needed import Group
from testbed.explain.causes.sentences import done, file, left_of
from testbed.explain.context import ViolationContext
from testbed.syscalls.content import PAGE
from testbed.syscalls.missing import Missing, MissingData, MissingName
from testbed.syscalls.record import RecordedCall
from testbed.syscalls.wording import describe

FILESYSTEM = CauseKind("filesystem")
NO_FLUSH = CauseKind("no-flush", is_one_mistake=True)

_ANOTHER_FILESYSTEM = "use another filesystem, kernel or option, and tell the filesystem's maintainers"
_LET_FLUSHES_THROUGH = "mount with barriers, on a disk that honours flushes"


def damaged_filesystem(context: ViolationContext) -> Cause | None:
    """It does not mount, or fails fsck."""
    seen, kind = context.explanation.seen, context.explanation.violation.kind
    if kind not in ("unmountable", "unclean") and seen.failure != "unmountable":
        return None
    if seen.kernel_failed:  # that may come from anywhere in the guest
        return undecided("the guest hung or its kernel crashed, and nothing shows what brought that about")
    if context.held and not context.cell.workload.run and len(context.trace.model.epochs) == 1:
        return undecided("the trace has no flush, and it does not say how the filesystem was mounted")
    return _its_own(context, "a crash at this point leaves its structures inconsistent")


def unreadable(context: ViolationContext, path: str, error: str) -> Cause:
    return _its_own(context, f"after the crash, {file(path)} is unreadable ({error})")


def unwritable(context: ViolationContext, error: str) -> Cause:
    what = f"after the crash its files cannot be changed ({error}), and recovery succeeds on a sound copy of them"
    return _its_own(context, what)


def stale_bytes(context: ViolationContext, missing: MissingData) -> Cause:
    """An unsynced write may be lost. It may not leave what the file never held."""
    assert missing.effect
    what = f"while {done(missing.effect)}, the crash left it with bytes that the program never wrote there"
    return _its_own(context, what, missing, {missing.effect.call: "leaves other bytes"})


def _may_be_a_store(context: ViolationContext, missing: MissingData) -> bool:
    """`mprotect` can make a read-only mapping writable. But nobody does that to erase a whole page that is synced."""
    mappings = [one for one in context.calls.mappings if one.node == missing.node]
    if not mappings or any(one.is_writable for one in mappings):
        return bool(mappings)
    node = context.comparison.crashed.nodes.get(missing.node)
    return not node or node.content.read(missing.parts[0][0] // PAGE * PAGE, PAGE) != bytes(PAGE)


def broken_promise(context: ViolationContext, group: Group) -> Cause:
    """A sync had covered what was lost, or else `setup` had left it."""
    # Of a rename's two entries, the one that should be there says more.
    expected = context.comparison.expected
    missing = max(reversed(group), key=lambda one: (one.was_promised, expected.find(one.path) is not None))
    effect, sync, blind = missing.effect, missing.promise, context.calls.blind
    if blind and blind.had_begun(context.cut):
        return undecided(
            f"{file(missing.path)} is not as the calls left it, but `{describe(blind)}` may have changed it"
        )
    is_mapped = isinstance(missing, MissingData) and _may_be_a_store(context, missing)
    flushes = Flushes(context, missing)
    if is_mapped and not flushes.are_defeated:
        return undecided(
            f"{file(missing.path)} is not as the calls left it, but it is mapped into memory too"
        )
    if not effect or not sync:
        what = f"{file(missing.path)} was safely on the disk before run began, and no call had changed that part of it"
        return _its_own(context, what + left_of(context.comparison, missing), missing)
    remarks = {effect.call: "lost"} | {
        sync: "promised it" if sync is not effect.call else "promised, and lost"
    }
    if flushes.are_defeated or (context.held and not flushes.was_sent(effect, sync)):
        return Cause(
            NO_FLUSH,
            _no_flush(context, flushes, missing, sync),
            sync,
            _LET_FLUSHES_THROUGH,
            remarks,
            paths=[missing.path],
        )
    what = f"{done(effect)}, and `{describe(sync)}` then promised to keep that{left_of(context.comparison, missing)}"
    return _its_own(context, f"{what}. The program did its part", missing, remarks)


def _no_flush(context: ViolationContext, flushes: Flushes, missing: Missing, sync: RecordedCall) -> str:
    how = "a synchronous write" if "write" in sync.call.name else sync.call.name
    path = posixpath.dirname(missing.path) if isinstance(missing, MissingName) else missing.path
    synced = f"{file(path)} was synced with {how}"
    if context.ignores_flushes:
        return f"{synced}, but the disk ignores flushes"
    if option := flushes.no_barrier_option:
        return f"{synced}, but no flush reached the disk: the filesystem is mounted with {option}"
    return f"{synced}, but no flush reached the disk" + (
        f": the stack, {flushes.stack}, passed on none" if flushes.stack else ""
    )


def _its_own(
    context: ViolationContext,
    what: str,
    missing: Missing | None = None,
    remarks: dict[RecordedCall, str] | None = None,
) -> Cause:
    """The filesystem is at fault only if its flushes were obeyed."""
    cell, paths = context.cell, [missing.path] if missing else []
    flushes = Flushes(context, missing)
    if flushes.are_defeated:
        option = flushes.no_barrier_option
        why = f"it is mounted with {option}" if option else "the disk ignores them"
        sentence = f"The filesystem relies on flushes to order its own writes, and {why}"
        return Cause(NO_FLUSH, sentence, advice=_LET_FLUSHES_THROUGH, paths=paths)
    torn = " (with sector = 512, its own blocks can tear)" if cell.disk.sector < 4096 and context.held else ""
    if flushes.are_dropped_by_the_stack:
        sentence = "The filesystem relies on flushes to order its own writes, and its stack passes on none"
        return Cause(NO_FLUSH, sentence, advice=_LET_FLUSHES_THROUGH, paths=paths)
    volumes = flushes.volumes
    kinds = " or ".join(dict.fromkeys(volume.filesystem.label for volume in volumes))
    where = f", on the disk {volumes[0].name}" if len(volumes) == 1 and cell.further_disks else ""
    sentence = f"The damage is {kinds}'s own{where}: {what}{torn}"
    return Cause(
        FILESYSTEM,
        sentence,
        missing.promise if missing else None,
        _ANOTHER_FILESYSTEM,
        remarks or {},
        paths=paths,
    )
