"""`testbed try` answers for all that a command changes. So it cannot, if some of that is outside the test disk."""

from testbed.blind_spots.places import is_cache, is_temporary, named
from testbed.crash.session import CellSession
from testbed.judge.evidence import Evidence


def find(session: CellSession, evidence: Evidence) -> str | None:
    changed = (file.path for file in session.prepared.outside)
    paths = [path for path in changed if not (is_temporary(path) or is_cache(path))]
    # The user's own `check` speaks only for what it reads.
    speaks_for_all = session.cell.exit_point and set(session.cell.promises) != {"intact"}
    if not speaks_for_all or not paths:
        return None
    return (
        f"the command also changed {named(paths)}, outside the test disk, where no crash reaches. "
        "Name that folder with --path, or have it write in /data, as with a relative path or HOME=/data. What need "
        "not last can go to /tmp."
    )
