"""From a violation's evidence to its cause. Each rule either shows one, or passes."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import suppress

from testbed import text
from testbed.disk import recorder
from testbed.disk.model import State
from testbed.explain import dropped, unsynced
from testbed.explain.case import Case
from testbed.explain.changes import Change
from testbed.explain.looks import Unknown
from testbed.explain.sentences import Cause, done, file, some, undecided

Rule = Callable[[Case], Cause | None]

_MOST_COMPARED = 20  # files


def diagnose(case: Case, unsafe_at_ack: bool) -> Cause:
    """`unsafe_at_ack`: the record's class says that it was never safe, so later work is not to blame."""
    try:
        for rule in _rules(case, unsafe_at_ack):
            if cause := rule(case):
                return cause
        return undecided(_what_is_known(case))
    except Unknown as reason:
        return undecided(str(reason))


def _rules(case: Case, unsafe_at_ack: bool) -> list[Rule]:
    if _failed_request(case):
        return [_error_ignored]
    if case.violation.kind == "unmountable" and not case.violation.detail.startswith("mount:"):
        raise Unknown("the guest hung or its kernel crashed, and nothing shows what brought that about")
    if case.violation.kind in ("unmountable", "unclean"):
        return [_no_flush, _damaged_filesystem]
    if case.cell.crash.method == "kill":
        return [unsynced.not_written, _rewritten] if unsafe_at_ack else [_rewritten]
    of_the_cache: list[Rule] = [_torn, _dropped_unsynced_data, _no_flush, _stale_bytes] if case.held else []
    if unsafe_at_ack:
        return [*of_the_cache, unsynced.not_written, _unsynced_record, unsynced.mapped]
    in_progress: list[Rule] = [_renamed_early, _rewritten, _half_overwritten]
    return [*of_the_cache, _unsynced_at_a_promise, *in_progress, _synced_bytes_changed, unsynced.overtaken]


def _failed_request(case: Case) -> str | None:
    notes = case.timeline.trace.notes(recorder.SOURCE)
    return next((n["event"] for cut, n in notes if cut <= case.cut and n["event"].startswith("failed")), None)


def _error_ignored(case: Case) -> Cause | None:
    record = case.record
    if record and record.ack:
        acks = [cut for cut, mark in case.history.marks if mark.verb == "ack" and cut < record.ack]
        calls = case.changes.calls[
            case.before(record.begin or max(acks, default=0)) : case.before(record.ack)
        ]
        for number, call in enumerate(calls):
            # A program that wrote the file again did heed the error; one that wrote others may not need it.
            rewritten = any("write" in c.name and c.path == call.path for c in calls[number + 1 :])
            alone = all(c.path == call.path for c in calls if "write" in c.name and c.path)
            if call.error == "EIO" and call.path and alone and not rewritten:
                sentence = f"{call.name} of {file(call.path)} failed with EIO"
                return Cause(
                    "error-ignored",
                    f"{sentence}, and {text.quoted(record.key)} was acknowledged all the same",
                    call,
                )
    return undecided(f"the disk had a {_failed_request(case)}, and no call shows that the program ignored it")


def _unsynced_record(case: Case) -> Cause | None:
    assert case.record and case.record.ack
    return unsynced.at_the_ack(case, case.record.ack, _before(case, case.record.ack))


def _unsynced_at_a_promise(case: Case) -> Cause | None:
    """The damage is there at an ack, with no later work begun; or at the point from which the plan crashes."""
    if case.cut and _is_a_promise(case, case.cut):
        return unsynced.at_the_ack(case, case.cut, _before(case, case.cut))
    return None


def _before(case: Case, cut: int) -> str:
    mark = case.timeline.trace.events[cut - 1].mark
    assert mark
    if case.cell.journal == "changed-paths":
        return "before the command exited"
    return f"before the {'ack of' if mark.verb == 'ack' else mark.verb} {text.quoted(mark.key)}"


def _data_of(case: Case) -> dict[int, str]:
    """The dropped sectors that held one file's data."""
    return {sector: min(held.paths) for sector, held in case.held.items() if len(held.paths) == 1}


def _in_progress(case: Case) -> Iterator[Change]:
    """The changes between the marks on either side of the cut."""
    first, last = case.before(case.cut), case.through(case.cut)
    return (change for change in case.changes.all if first <= change.index < last)


def _overwritten(case: Case, sectors: dict[int, str]) -> Cause | None:
    """The program is overwriting the file, and on the disk these sectors held it before, too."""
    written = dropped.last_writes(case.timeline, case.cut, sectors)
    new = {s: path for s, path in sectors.items() if written[s] > case.alignment.last_mark(case.cut)}
    writes = (
        [c for c in _in_progress(case) if c.what == "write" and c.replaces and c.path in new.values()]
        if new
        else []
    )
    if not writes:
        return None
    before = case.looks.held(case.timeline.dropped(case.cut), new)
    in_place = {path for sector, path in new.items() if path in before[sector].paths}
    if write := next((change for change in writes if change.path in in_place), None):
        sentence = f"{file(write.path)} was overwritten in place, and the crash left it part old and part new"
        return Cause("overwrite-in-place", sentence, case.changes.calls[write.index])
    return None


def _torn(case: Case) -> Cause | None:
    return _overwritten(case, _data_of(case))


def _half_overwritten(case: Case) -> Cause | None:
    """Nothing was dropped, and the damage begins with a write: the rest of the overwrite was yet to come."""
    event = case.timeline.trace.events[case.cut - 1] if case.cut else None
    if case.held or not event or not event.writes or not any(c.replaces for c in _in_progress(case)):
        return None
    held = case.looks.held(case.state, event.sectors(case.timeline.sector)[: dropped.MOST_LISTED])
    return _overwritten(case, {sector: min(one.paths) for sector, one in held.items() if len(one.paths) == 1})


def _dropped_unsynced_data(case: Case) -> Cause | None:
    promises = [cut for cut, mark in case.history.marks if cut <= case.cut and _is_a_promise(case, cut)]
    if not promises or not (paths := set(_data_of(case).values())):
        return None
    calls = case.before(promises[-1])
    pending = [c for c in case.changes.pending(calls) if c.what == "write" and c.file.name(calls) in paths]
    pending = [change for change in pending if change.synced >= case.before(case.cut)]
    return unsynced.blame(case, pending, calls, _before(case, promises[-1]))


def _is_a_promise(case: Case, cut: int) -> bool:
    mark = case.timeline.trace.events[cut - 1].mark
    return bool(mark and (mark.verb == "ack" or (mark.verb, mark.key) == ("point", case.cell.crash.after)))


def _no_flush(case: Case) -> Cause | None:
    """A sync had work to do, and in all the time from the mark before it to the mark after, no flush came."""
    if not case.violation.dropped or isinstance(case.traced, str):
        return None
    paths, calls = set(_data_of(case).values()), case.changes.calls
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
    done_ = f"{file(call.path)} was synced with {how}" if call.path else f"The program called {call.name}"
    why = ""
    if case.cell.disk.ignore_flushes:
        return Cause("no-flush", f"{done_}, but the disk ignores flushes", call)
    if option := _without_barriers(case):
        why = f": the filesystem is mounted with {option}"
    return Cause("no-flush", f"{done_}, but no flush reached the disk{why}", call)


def _without_barriers(case: Case) -> str | None:
    options = case.cell.filesystem.mount.split(",")
    return next((o for o in options if o in ("nobarrier", "barrier=0", "fsync_mode=nobarrier")), None)


def _all_syncs_flush(case: Case) -> bool:
    return not _without_barriers(case) and not case.cell.disk.ignore_flushes


def _filesystem(case: Case, what: str) -> Cause:
    torn = (
        " (with sector = 512, its own blocks can tear)" if case.timeline.sector < 4096 and case.held else ""
    )
    return Cause("filesystem", f"The damage is {case.cell.filesystem.type}'s own: {what}{torn}")


def _damaged_filesystem(case: Case) -> Cause | None:
    if case.held and not _all_syncs_flush(case):
        why = (
            f"it is mounted with {_without_barriers(case)}"
            if _without_barriers(case)
            else "the disk ignores them"
        )
        return Cause("no-flush", f"The filesystem relies on flushes to order its own writes, and {why}")
    if case.held and not case.cell.workload.run and len(case.timeline.intervals) == 1:
        return undecided("the trace has no flush, and it does not say how the filesystem was mounted")
    return _filesystem(case, "a crash at this cut leaves its structures inconsistent")


def _stale_bytes(case: Case) -> Cause | None:
    """The crash state gives a file a new sector, without the data that was meant for it."""
    if not (sectors := _data_of(case)):
        return None
    before = case.looks.held(case.timeline.dropped(case.cut), sectors)
    if not (new := {sector: path for sector, path in sectors.items() if path not in before[sector].paths}):
        return None
    after = case.looks.held(case.state, new)
    if path := next((path for sector, path in new.items() if path in after[sector].paths), None):
        if not _all_syncs_flush(case):
            return _damaged_filesystem(case)
        what = f"it pointed {file(path)} at new sectors before their data was flushed"
        return _filesystem(case, f"{what}, so the file shows bytes that the program never wrote there")
    return None


def _renamed_early(case: Case) -> Cause | None:
    """A rename reached the disk, and the data that it was to publish did not."""
    calls, sure = case.through(case.cut), case.before(case.cut)
    writes = {
        c.file: c for c in case.changes.all if c.what == "write" and c.index < calls and c.synced >= sure
    }
    for write in list(writes.values())[::-1][:_MOST_COMPARED]:
        rename = unsynced.renamed_after(write, calls)
        if rename and rename.index < write.synced:
            entry = case.crashed.get(rename.path)
            if (
                entry
                and entry.size < write.size
                and _is_new(case, rename, entry.inode)
                and _matters(case, rename)
            ):
                left = "empty" if not entry.size else f"with {entry.size:,} of its {write.size:,} bytes"
                sentence = f"{done(rename)} before its data was synced, and the crash left it {left}"
                return Cause("rename-before-sync", sentence, case.changes.calls[rename.index])
    return None


def _is_new(case: Case, rename: Change, inode: int) -> bool:
    """A short file at that name may also be an older one, whole."""
    size = case.crashed[rename.path].size
    older = [
        c for c in case.changes.all if c.what == "rename" and c.path == rename.path and c.index < rename.index
    ]
    first = case.changes.before.get(rename.path)
    return not (first and (first.inode, first.size) == (inode, size)) and all(c.size != size for c in older)


def _rewritten(case: Case) -> Cause | None:
    """The file was cut short in order to be written anew, and the crash came in between."""
    calls, sure = case.through(case.cut), case.before(case.cut)
    made = [change for change in case.changes.all if change.index < calls]
    sizes = {change.file: change.size for change in made}
    for cut_short in [c for c in made if c.what == "truncate" and c.replaces and c.synced >= sure][::-1]:
        entry = case.crashed.get(cut_short.path)
        if (
            entry
            and cut_short.size <= entry.size < sizes[cut_short.file]
            and entry.size != cut_short.old_size
        ):
            if not _matters(case, cut_short):
                continue
            left = (
                "empty" if not entry.size else f"with {entry.size:,} of its {sizes[cut_short.file]:,} bytes"
            )
            sentence = (
                f"{file(cut_short.path)} was truncated and rewritten in place, and the crash left it {left}"
            )
            return Cause("overwrite-in-place", sentence, case.changes.calls[cut_short.index])
    return None


def _matters(case: Case, change: Change) -> bool:
    calls = change.index + 1
    return bool(case.named_by_the_key([change], calls) or case.read_by_recover([change], calls))


def _synced_bytes_changed(case: Case) -> Cause | None:
    """Bytes that were safe at the last ack are gone, though the program has only added to their file since."""
    ack = max((cut for cut, mark in case.history.marks if mark.verb == "ack" and cut < case.cut), default=0)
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
    safe = case.timeline.dropped(ack) if ack else State(0)
    listing = case.looks.listing(safe)
    sizes = {
        p: listing[p].size for p in sorted(harmless)[:_MOST_COMPARED] if p in listing and listing[p].size
    }
    if not sizes:
        return None
    good, bad = case.looks.checksums(safe, sizes), case.looks.checksums(case.state, sizes)
    if path := next((path for path in sizes if good[path] != bad[path]), None):
        if not _all_syncs_flush(case):
            return _damaged_filesystem(case)
        what = f"the first {sizes[path]:,} bytes of {file(path)} were safely on the disk"
        return _filesystem(case, f"{what}, and the crash changed them, though the program only appended")
    return None


def _what_is_known(case: Case) -> str:
    calls = case.near(case.cut)
    if case.changes.blind < calls:
        return "the program uses asynchronous I/O, which the tracer cannot follow"
    with suppress(Unknown):
        if pending := unsynced.suspects(case, case.changes.pending(calls), calls):
            facts = list(dict.fromkeys(done(change) for change in reversed(pending)))
            return f"near the cut {some(facts)}, and recover may not cope with work that is half done"
    return "no unsynced change that recover can notice is missing from the crash state"
