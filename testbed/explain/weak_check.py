"""A word on a `check` that no crash state has failed: whether it could fail at all."""

from contextlib import suppress

from testbed.crash.session import CellSession
from testbed.errors import GuestLost, Inconclusive
from testbed.explain.disk_inspector import DiskInspector, Unknown
from testbed.store.cell_folder import BASELINE_TRACE
from testbed.workload import remote

READS_NOTHING = (
    "check reads nothing in /data, so no crash can make it fail. "
    "It runs in /data: name the files by relative paths."
)
PASSES_ON_NOTHING = (
    "check also passes on an empty /data, so it would not notice if the files were lost. If they must be there, "
    "have it say so, as with `test -e FILE &&`."
)


def note(session: CellSession) -> str | None:
    try:
        return _note(session)
    except (GuestLost, Inconclusive) as error:
        return f"It is not known whether check can fail at all: {error}"


def _note(session: CellSession) -> str | None:
    guest, recovery, check = session.guest, session.recovery, str(session.cell.workload.check)
    empty = guest.launcher.formatted(guest.current)
    if not recovery.passes_check(empty, remote.Scenario(None, 0, 0, lambda: remote.fresh(session.cell))):
        return None
    model = session.crash_model(BASELINE_TRACE)
    scenario = remote.scenarios(session.cell, model.trace)[0].name
    with suppress(Unknown):
        if DiskInspector(recovery, model).reads_data(check, scenario) is False:
            return READS_NOTHING
    return PASSES_ON_NOTHING
