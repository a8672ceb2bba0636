"""Causes in which the crash fell while the program was replacing a file's contents."""

from collections.abc import Iterator

from testbed.explain import dropped
from testbed.explain.causes.blame import renamed_after
from testbed.explain.causes.sentences import Cause, done, file
from testbed.explain.context import Case
from testbed.syscalls.changes import Change

_MAX_RENAMES = 20


def torn(case: Case) -> Cause | None:
    return _overwritten(case, case.dropped_data)


def half_overwritten(case: Case) -> Cause | None:
    """Nothing was dropped, and the damage begins with a write: the rest of the overwrite was yet to come."""
    event = case.model.trace.events[case.cut - 1] if case.cut else None
    if case.held or not event or not event.writes or not any(c.replaces for c in _in_progress(case)):
        return None
    held = case.looks.held(case.state, event.sectors(case.model.sector)[: dropped.MAX_LISTED])
    return _overwritten(case, {sector: one.path for sector, one in held.items() if one.path})


def renamed_early(case: Case) -> Cause | None:
    """A rename reached the disk, and the data that it was to publish did not."""
    calls, sure = case.through(case.cut), case.before(case.cut)
    writes = {
        c.file: c for c in case.changes.all if c.what == "write" and c.index < calls and c.synced >= sure
    }
    for write in list(writes.values())[::-1][:_MAX_RENAMES]:
        rename = renamed_after(write, calls)
        if rename and rename.index < write.synced:
            entry = case.crashed.get(rename.path)
            if (
                entry
                and entry.size < write.size
                and _is_new(case, rename, entry.inode)
                and _matters(case, rename)
            ):
                sentence = f"{done(rename)} before its data was synced, and {_left(entry.size, write.size)}"
                return Cause("rename-before-sync", sentence, case.changes.calls[rename.index])
    return None


def rewritten(case: Case) -> Cause | None:
    """The file was cut short in order to be written anew, and the crash came in between."""
    calls, sure = case.through(case.cut), case.before(case.cut)
    made = [change for change in case.changes.all if change.index < calls]
    sizes = {change.file: change.size for change in made}
    for cut_short in [c for c in made if c.what == "truncate" and c.replaces and c.synced >= sure][::-1]:
        entry, whole = case.crashed.get(cut_short.path), sizes[cut_short.file]
        if not entry or not cut_short.size <= entry.size < whole or entry.size == cut_short.old_size:
            continue
        if _matters(case, cut_short):
            sentence = (
                f"{file(cut_short.path)} was truncated and rewritten in place, and {_left(entry.size, whole)}"
            )
            return Cause("overwrite-in-place", sentence, case.changes.calls[cut_short.index])
    return None


def _overwritten(case: Case, sectors: dict[int, str]) -> Cause | None:
    """The program is overwriting the file, and on the disk these sectors held it before, too."""
    written = dropped.last_writes(case.model, case.cut, sectors)
    new = {s: path for s, path in sectors.items() if written[s] > case.alignment.last_mark(case.cut)}
    writes = (
        [c for c in _in_progress(case) if c.what == "write" and c.replaces and c.path in new.values()]
        if new
        else []
    )
    if not writes:
        return None
    before = case.looks.held(case.model.dropped(case.cut), new)
    in_place = {path for sector, path in new.items() if path in before[sector].paths}
    if write := next((change for change in writes if change.path in in_place), None):
        sentence = f"{file(write.path)} was overwritten in place, and the crash left it part old and part new"
        return Cause("overwrite-in-place", sentence, case.changes.calls[write.index])
    return None


def _in_progress(case: Case) -> Iterator[Change]:
    """The changes between the marks on either side of the cut."""
    first, last = case.before(case.cut), case.through(case.cut)
    return (change for change in case.changes.all if first <= change.index < last)


def _is_new(case: Case, rename: Change, inode: int) -> bool:
    """A short file at that name may also be an older one, whole."""
    size = case.crashed[rename.path].size
    older = [
        c for c in case.changes.all if c.what == "rename" and c.path == rename.path and c.index < rename.index
    ]
    first = case.changes.before.get(rename.path)
    return not (first and (first.inode, first.size) == (inode, size)) and all(c.size != size for c in older)


def _matters(case: Case, change: Change) -> bool:
    calls = change.index + 1
    return bool(case.named_by_the_key([change], calls) or case.read_by_recover([change], calls))


def _left(size: int, whole: int) -> str:
    return f"the crash left it with {size:,} of its {whole:,} bytes" if size else "the crash left it empty"
