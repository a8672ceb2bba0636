"""Causes in which the program left a change unsynced, or never made it.

An unsynced change is blamed only if the crash state lacks it, and `recover` looks at its file.
"""

from collections.abc import Iterable, Iterator

from testbed import text
from testbed.explain.case import Case
from testbed.explain.changes import Change, File
from testbed.explain.looks import folders_above
from testbed.explain.sentences import Cause, done, file, folder_of, some, undecided


def at_the_ack(case: Case, ack: int, when: str) -> Cause | None:
    """`ack` is the cut of a mark by which all was to be safe."""
    calls = case.before(ack)
    pending = [c for c in case.changes.pending(calls) if c.synced >= case.before(case.cut)]
    return blame(case, suspects(case, pending, calls), calls, when)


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
        _one_file(case, last)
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
    acks = [cut for cut, mark in case.history.marks if mark.verb == "ack" and cut < record.ack]
    first, last = case.before(record.begin or max(acks, default=0)), case.before(record.ack)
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


def suspects(case: Case, pending: list[Change], calls: int) -> list[Change]:
    pending = [change for change in pending if _still_counts(change, calls)]
    if not pending or (_one_file(case, calls) and not any(change.is_name for change in pending)):
        return pending
    if named := case.named_by_the_key(pending, calls):
        named = _not_on_disk(case, named, calls)
    return named or case.read_by_recover(_not_on_disk(case, pending, calls), calls)


def blame(case: Case, changes: list[Change], calls: int, when: str) -> Cause | None:
    # Programs set attributes in passing, and `fdatasync` leaves them. They count only where nothing else does.
    changes = [change for change in changes if change.what != "attributes"] or changes
    by_file: dict[File, list[Change]] = {}
    for change in changes:
        by_file.setdefault(change.file, []).append(change)
    if not by_file:
        return None
    named = set(case.named_by_the_key(changes, calls))
    if named == set(changes):
        # All of them must be synced to save this one path. Its own come before its directories'.
        return cause_of(case, next(iter(by_file.values())), calls, when)
    groups = sorted(by_file.values(), key=lambda group: -group[-1].index)
    # A new directory is only the way to the files in it.
    above = {folder for change in changes for folder in folders_above(change.path)}
    groups = [g for g in groups if not (g[-1].what == "create" and g[-1].path in above)] or groups
    first, *others = (cause_of(case, group, calls, when) for group in groups)
    if any(other.name != first.name for other in others):
        facts = some([done(group[-1]) for group in groups])
        return undecided(f"{facts} {when}, and none of that was synced")
    rest = [file(group[-1].path) for group in groups[1:]]
    return Cause(first.name, first.sentence + (f"; likewise {some(rest)}" if rest else ""), first.call)


def cause_of(case: Case, changes: list[Change], calls: int, when: str) -> Cause:
    """For the unsynced changes of one file."""
    all_calls, one = case.changes.calls, changes[0].file
    data = _last(c for c in changes if c.what == "write") or _last(c for c in changes if not c.is_name)
    name = _last(change for change in changes if change.is_name)
    if not data:
        assert name
        sentence = f"{done(name)} {when}, and {folder_of(name.path)} was not synced"
        return Cause("directory-not-synced", sentence, all_calls[name.index])
    if rename := renamed_after(data, calls):
        sentence = f"{done(rename)} {when}, though its data had not been synced"
        nor = f"; nor was {folder_of(rename.path)} synced afterwards" if rename.synced >= calls else ""
        return Cause("rename-before-sync", sentence + nor, all_calls[rename.index])
    if data.what == "truncate" and data.replaces and any(sync < data.index for sync in one.syncs):
        sentence = f"{file(data.path)} was truncated after its last sync, and was not synced again {when}"
        return Cause("truncate-after-sync", sentence, all_calls[data.index])
    sentence = f"{done(data)} {when}, and was not synced"
    if name:
        sentence += f"; nor was {folder_of(name.path)}"
    if hint := next((index for index in one.hints if data.index < index < calls), None):
        how = "msync without MS_SYNC" if all_calls[hint].name == "msync" else all_calls[hint].name
        sentence += f"; {how} neither commits metadata nor flushes the disk's cache"
    elif data.direct:
        sentence += "; O_DIRECT alone neither commits metadata nor flushes the disk's cache"
    return Cause("file-not-synced", sentence, all_calls[data.index])


def renamed_after(data: Change, calls: int) -> Change | None:
    return _last(c for c in data.file.renames if data.what == "write" and data.index < c.index < calls)


def _last(changes: Iterable[Change]) -> Change | None:
    return max(changes, key=lambda change: change.index, default=None)


def _one_file(case: Case, calls: int) -> bool:
    """The program changed no other file, so there is nothing to tell apart."""
    changes = case.changes
    files = {change.file for change in changes.all} | set(changes.mapped)
    return len(files) == 1 and changes.blind >= calls and case.alignment.whole


def _still_counts(change: Change, calls: int) -> bool:
    """Not once its file is deleted, nor a name that the file has left again."""
    now = change.file.name(calls)
    if change.what == "unlink":
        return True
    if now is None or not change.is_name:
        return now is not None
    return change.path.rpartition("/")[2] == now.rpartition("/")[2]


def _not_on_disk(case: Case, changes: list[Change], calls: int) -> list[Change]:
    """A filesystem often saves more than it was asked to. What the crash state shows was not lost."""
    return list(_lacking(case, changes, calls)) if changes else []


def _lacking(case: Case, changes: list[Change], calls: int) -> Iterator[Change]:
    made = [change for change in case.changes.all if change.index < calls]
    sizes = {change.file: change.size for change in made}
    last_name = {change.path: change for change in made if change.is_name}
    usurpers = {change.file for change in made if change.is_name and change.replaces}
    for change in changes:
        one = change.file
        entry = case.crashed.get(change.path if change.what == "unlink" else one.name(calls) or "")
        if change.what == "unlink":
            saved = entry is None or last_name[change.path] is not change
        elif not entry or not (entry.inode == one.inode if one.inode else one not in usurpers):
            saved = False  # the name is missing, or may lead to another file
        elif change.is_name:
            saved = True
        elif (
            change.what == "attributes" or case.state.changes or (change.what == "write" and change.replaces)
        ):
            saved = False  # a size does not tell
        else:
            saved = entry.size == sizes[one]
        if not saved:
            yield change
