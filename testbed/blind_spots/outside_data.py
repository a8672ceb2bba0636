"""The program keeps data outside the test disk. No crash reaches it there, and each check starts without it.

`run` shows that by syncing a file. An after-crash command shows it by looking for one that `run` wrote, unless it
makes that file anew, as it may a log or its default settings. So the commands are run again on the final disk:
to see what they make, then with the other paths watched, and then with the files in their places.
"""

from collections.abc import Mapping, Sequence

from testbed.blind_spots.last_point import garbage, recover_with
from testbed.blind_spots.places import is_cache, is_lock, is_log, is_temporary, named
from testbed.crash.session import CellSession
from testbed.judge.evidence import Evidence
from testbed.store.cell_folder import BASELINE_TRACE
from testbed.vm.agent.outside import OutsideFile

_ADVICE = (
    "outside the test disk, where no crash reaches. Name its folder in [disk] paths, or have the program keep its "
    "data in /data, as with a relative path or HOME=/data."
)


def find(session: CellSession, evidence: Evidence) -> str | None:
    record = session.folder.record(BASELINE_TRACE)
    synced = [sync.path for sync in (record.outside_syncs if record else ()) if not is_lock(sync.path)]
    written = [
        file for file in session.prepared.outside if file.kind != "removed" and _may_hold_data(file.path)
    ]
    if not (synced or written):
        return None
    remade = recover_with(session, {}).files
    defaults = [file.path for file in written if remade.get(file.path) == file and _is_wholly_known(file)]
    suspects = [file for file in written if file.path not in defaults]
    # A default's journal, or its next version, has a longer name and is gone by now.
    beside_a_default = tuple(path + joint for path in defaults for joint in "-.~")
    kept = {file.path for file in suspects}
    if synced := [p for p in synced if p in kept or not (p in defaults or p.startswith(beside_a_default))]:
        return f"run syncs {named(synced)}, {_ADVICE}"
    commands = " or ".join(session.cell.workload.after_a_crash)
    if paths := _sought(session, suspects, remade) or _relied_on(session, suspects, remade):
        return f"{commands} looks for what run wrote to {named(paths)}, {_ADVICE}"
    return None


def _may_hold_data(path: str) -> bool:
    return not (is_cache(path) or is_lock(path))


def _is_wholly_known(file: OutsideFile) -> bool:
    return file.kind == "link" or file.content is not None


def _sought(
    session: CellSession, files: Sequence[OutsideFile], remade: Mapping[str, OutsideFile]
) -> list[str]:
    watched = dict.fromkeys(file.path for file in files if file.path not in remade)
    after = recover_with(session, watched).files if watched else {}
    return [path for path in watched if path in after and after[path].kind == "sought"]


def _relied_on(
    session: CellSession, files: Sequence[OutsideFile], remade: Mapping[str, OutsideFile]
) -> list[str]:
    """For a command that makes a file only if it is missing, or that looks without following a link."""
    files = [
        file
        for file in files
        if file.kind == "file" and not is_log(file.path) and remade.get(file.path) != file
    ]
    if not files:
        return []
    as_left = {file.path: file.content or b"" for file in files}
    outcome = recover_with(session, as_left)
    if outcome.has_failed:  # they are only in its way, as the old number of a port would be
        return []
    if outcome.is_noticed:
        return list(as_left)
    scrambled = {file.path: garbage(file.path, file.size) for file in files if not _is_scratch(file, remade)}
    return list(scrambled) if scrambled and recover_with(session, as_left | scrambled).is_noticed else []


def _is_scratch(file: OutsideFile, remade: Mapping[str, OutsideFile]) -> bool:
    """Default settings keep their size, even if they hold a time or a random name."""
    return file.path in remade and bool(is_temporary(file.path) or remade[file.path].size == file.size)
