"""Which unsynced changes to blame, and in what words.

One is blamed only if the crash state lacks it, and `recover` looks at its file.
"""

from collections.abc import Iterable, Iterator

from testbed.explain.causes.cause import Cause, CauseKind, undecided
from testbed.explain.causes.sentences import done, file, folder_of, some
from testbed.explain.context import ViolationContext
from testbed.explain.disk_inspector import folders_above
from testbed.syscalls.changes import Change, File

_SYNC_EACH_FILE = "fsync each file after its last change, and its directory if the file is new"

FILE_NOT_SYNCED = CauseKind("file-not-synced", _SYNC_EACH_FILE)
TRUNCATE_AFTER_SYNC = CauseKind("truncate-after-sync", _SYNC_EACH_FILE)
DIRECTORY_NOT_SYNCED = CauseKind(
    "directory-not-synced", "fsync the directory after a create, rename or unlink"
)
RENAME_BEFORE_SYNC = CauseKind(
    "rename-before-sync", "fsync the new file, then rename it, then fsync the directory"
)


def suspects(context: ViolationContext, pending: list[Change], calls: int) -> list[Change]:
    """Of the changes that were pending after so many `calls`, those that could have caused the violation."""
    pending = [change for change in pending if _still_counts(change, calls)]
    if not pending or (one_file(context, calls) and not any(change.is_name for change in pending)):
        return pending
    if named := context.named_by_the_key(pending, calls):
        named = _not_on_disk(context, named, calls)
    return named or context.read_by_recover(_not_on_disk(context, pending, calls), calls)


def blame(context: ViolationContext, changes: list[Change], calls: int, when: str) -> Cause | None:
    """The cause that these unsynced changes share. `when` is the moment, as the sentence is to give it."""
    # Programs set attributes in passing, and `fdatasync` leaves them. They count only where nothing else does.
    changes = [change for change in changes if change.what != "attributes"] or changes
    by_file: dict[File, list[Change]] = {}
    for change in changes:
        by_file.setdefault(change.file, []).append(change)
    if not by_file:
        return None
    named = set(context.named_by_the_key(changes, calls))
    if named == set(changes):
        # All of them must be synced to save this one path. Its own come before its directories'.
        return _cause_of(context, next(iter(by_file.values())), calls, when)
    groups = sorted(by_file.values(), key=lambda group: -group[-1].index)
    # A new directory is only the way to the files in it.
    above = {folder for change in changes for folder in folders_above(change.path)}
    groups = [g for g in groups if not (g[-1].what == "create" and g[-1].path in above)] or groups
    first, *others = (_cause_of(context, group, calls, when) for group in groups)
    if any(other.kind != first.kind for other in others):
        facts = some([done(group[-1]) for group in groups])
        return undecided(f"{facts} {when}, and none of that was synced")
    rest = [file(group[-1].path) for group in groups[1:]]
    return Cause(first.kind, first.sentence + (f"; likewise {some(rest)}" if rest else ""), first.call)


def _cause_of(context: ViolationContext, changes: list[Change], calls: int, when: str) -> Cause:
    """For the unsynced changes of one file."""
    all_calls, one = context.changes.calls, changes[0].file
    data = _last(c for c in changes if c.what == "write") or _last(c for c in changes if not c.is_name)
    name = _last(change for change in changes if change.is_name)
    if not data:
        assert name
        sentence = f"{done(name)} {when}, and {folder_of(name.path)} was not synced"
        return Cause(DIRECTORY_NOT_SYNCED, sentence, all_calls[name.index])
    if rename := renamed_after(data, calls):
        sentence = f"{done(rename)} {when}, though its data had not been synced"
        nor = f"; nor was {folder_of(rename.path)} synced afterwards" if rename.synced >= calls else ""
        return Cause(RENAME_BEFORE_SYNC, sentence + nor, all_calls[rename.index])
    if data.what == "truncate" and data.replaces and any(sync < data.index for sync in one.syncs):
        sentence = f"{file(data.path)} was truncated after its last sync, and was not synced again {when}"
        return Cause(TRUNCATE_AFTER_SYNC, sentence, all_calls[data.index])
    sentence = f"{done(data)} {when}, and was not synced"
    if name:
        sentence += f"; nor was {folder_of(name.path)}"
    if hint := next((index for index in one.hints if data.index < index < calls), None):
        how = "msync without MS_SYNC" if all_calls[hint].name == "msync" else all_calls[hint].name
        sentence += f"; {how} neither commits metadata nor flushes the disk's cache"
    elif data.direct:
        sentence += "; O_DIRECT alone neither commits metadata nor flushes the disk's cache"
    return Cause(FILE_NOT_SYNCED, sentence, all_calls[data.index])


def matters(context: ViolationContext, change: Change) -> bool:
    """Whether the key names the changed file, or `recover` looks at it."""
    calls = change.index + 1
    return bool(context.named_by_the_key([change], calls) or context.read_by_recover([change], calls))


def renamed_after(data: Change, calls: int) -> Change | None:
    return _last(c for c in data.file.renames if data.what == "write" and data.index < c.index < calls)


def _last(changes: Iterable[Change]) -> Change | None:
    return max(changes, key=lambda change: change.index, default=None)


def one_file(context: ViolationContext, calls: int) -> bool:
    """The program changed no other file, so there is nothing to tell apart."""
    changes = context.changes
    files = {change.file for change in changes.all} | set(changes.mapped)
    return len(files) == 1 and changes.blind >= calls and context.alignment.whole


def _still_counts(change: Change, calls: int) -> bool:
    """Not once its file is deleted, nor a name that the file has left again."""
    now = change.file.name(calls)
    if change.what == "unlink":
        return True
    if now is None or not change.is_name:
        return now is not None
    return change.path.rpartition("/")[2] == now.rpartition("/")[2]


def _not_on_disk(context: ViolationContext, changes: list[Change], calls: int) -> list[Change]:
    """A filesystem often saves more than it was asked to. What the crash state shows was not lost."""
    return list(_lacking(context, changes, calls)) if changes else []


def _lacking(context: ViolationContext, changes: list[Change], calls: int) -> Iterator[Change]:
    made = [change for change in context.changes.all if change.index < calls]
    sizes = {change.file: change.size for change in made}
    last_name = {change.path: change for change in made if change.is_name}
    usurpers = {change.file for change in made if change.is_name and change.replaces}
    for change in changes:
        one = change.file
        entry = context.crashed.get(change.path if change.what == "unlink" else one.name(calls) or "")
        if change.what == "unlink":
            saved = entry is None or last_name[change.path] is not change
        elif not entry or not (entry.inode == one.inode if one.inode else one not in usurpers):
            saved = False  # the name is missing, or may lead to another file
        elif change.is_name:
            saved = True
        elif (
            change.what == "attributes"
            or context.state.changes
            or (change.what == "write" and change.replaces)
        ):
            saved = False  # a size does not tell
        else:
            saved = entry.size == sizes[one]
        if not saved:
            yield change
