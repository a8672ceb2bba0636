"""Causes below the program: a flush that never came, or the filesystem's own damage."""

from bisect import bisect_left

from testbed.disk.crash_states import CrashState
from testbed.explain.causes.sentences import Cause, file, undecided
from testbed.explain.context import Case

_MAX_COMPARED = 20  # files


def no_flush(case: Case) -> Cause | None:
    """A sync had work to do, and in all the time from the mark before it to the mark after, no flush came."""
    if not case.violation.dropped or isinstance(case.traced, str):
        return None
    paths, calls = set(case.dropped_data.values()), case.changes.calls
    stretches = case.alignment.flushless(case.violation.dropped[0].cut, case.cut)
    made = case.changes.syncs
    syncs = [
        calls[i]
        for first, last in stretches
        for i in made[bisect_left(made, first) : bisect_left(made, last)]
    ]
    if not syncs:
        return None
    call = next((call for call in syncs if call.path in paths), syncs[0])
    how = "a synchronous write" if "write" in call.name else call.name
    synced = f"{file(call.path)} was synced with {how}" if call.path else f"The program called {call.name}"
    if case.cell.disk.ignore_flushes:
        return Cause("no-flush", f"{synced}, but the disk ignores flushes", call)
    option = _without_barriers(case)
    why = f": the filesystem is mounted with {option}" if option else ""
    return Cause("no-flush", f"{synced}, but no flush reached the disk{why}", call)


def damaged_filesystem(case: Case) -> Cause | None:
    if case.held and not _all_syncs_flush(case):
        option = _without_barriers(case)
        why = f"it is mounted with {option}" if option else "the disk ignores them"
        return Cause("no-flush", f"The filesystem relies on flushes to order its own writes, and {why}")
    if case.held and not case.cell.workload.run and len(case.model.epochs) == 1:
        return undecided("the trace has no flush, and it does not say how the filesystem was mounted")
    return _filesystem(case, "a crash at this cut leaves its structures inconsistent")


def stale_bytes(case: Case) -> Cause | None:
    """The crash state gives a file a new sector, without the data that was meant for it."""
    if not (sectors := case.dropped_data):
        return None
    before = case.looks.held(case.model.dropped(case.cut), sectors)
    if not (new := {sector: path for sector, path in sectors.items() if path not in before[sector].paths}):
        return None
    after = case.looks.held(case.state, new)
    if path := next((path for sector, path in new.items() if path in after[sector].paths), None):
        if not _all_syncs_flush(case):
            return damaged_filesystem(case)
        what = f"it pointed {file(path)} at new sectors before their data was flushed"
        return _filesystem(case, f"{what}, so the file shows bytes that the program never wrote there")
    return None


def synced_bytes_changed(case: Case) -> Cause | None:
    """Bytes that were safe at the last ack are gone, though the program has only added to their file since."""
    ack = case.ack_before(case.cut)
    first, last = case.before(ack), case.through(case.cut)
    since = [c for c in case.changes.all if c.index < last and (c.index >= first or c.synced >= first)]
    harmless = {c.path for c in since if c.what == "write"} - {
        path
        for c in since
        if c.replaces or c.is_name or c.file.mapped < last
        for path in (c.path, c.old_path)
    }
    moved = any(change.is_name and change.file.is_folder for change in since)
    if not harmless or moved or case.changes.blind < last:
        return None
    safe = case.model.dropped(ack) if ack else CrashState(0)
    listing = case.looks.listing(safe)
    sizes = {p: listing[p].size for p in sorted(harmless)[:_MAX_COMPARED] if p in listing and listing[p].size}
    if not sizes:
        return None
    good, bad = case.looks.checksums(safe, sizes), case.looks.checksums(case.state, sizes)
    if path := next((path for path in sizes if good[path] != bad[path]), None):
        if not _all_syncs_flush(case):
            return damaged_filesystem(case)
        what = f"the first {sizes[path]:,} bytes of {file(path)} were safely on the disk"
        return _filesystem(case, f"{what}, and the crash changed them, though the program only appended")
    return None


def _without_barriers(case: Case) -> str | None:
    options = case.cell.filesystem.mount.split(",")
    return next((o for o in options if o in ("nobarrier", "barrier=0", "fsync_mode=nobarrier")), None)


def _all_syncs_flush(case: Case) -> bool:
    return not _without_barriers(case) and not case.cell.disk.ignore_flushes


def _filesystem(case: Case, what: str) -> Cause:
    torn = " (with sector = 512, its own blocks can tear)" if case.model.sector < 4096 and case.held else ""
    return Cause("filesystem", f"The damage is {case.cell.filesystem.type}'s own: {what}{torn}")
