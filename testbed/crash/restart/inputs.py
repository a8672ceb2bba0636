"""A step may only prepare for a later one. It has promised nothing, so a crash may take its work away."""

from testbed.capture.later_lives import GoingOn, step_at
from testbed.check.trees import TreeReader
from testbed.crash.restart.first_crashes import FirstCrash
from testbed.crash.session import CellSession
from testbed.syscalls.missing import Comparison


def preparing_steps(session: CellSession, step: int) -> list[int]:
    """The steps before this one whose work `state` does not show."""
    cell, states = session.cell, session.prepared.baseline.states
    if not cell.marks_steps or cell.workload.resume:
        return []
    return [number for number in range(1, step) if not states or states[number] == states[number - 1]]


def lost_input(session: CellSession, crash: FirstCrash, life: GoingOn) -> str | None:
    """Why this second run cannot be judged on this crashed disk, if that is so."""
    step = life.step
    preparing = set(preparing_steps(session, step)[life.second.preparing_steps :])
    if preparing and (lost := preparing & _steps_with_lost_changes(session, crash, step)):
        return f"a crash can lose what step {min(lost)} leaves unsynced, and step {step} may need that"
    return None


def _steps_with_lost_changes(session: CellSession, crash: FirstCrash, step: int) -> set[int]:
    """With no record of the calls, it may be any."""
    space, record = crash.space, crash.space.record()
    if not record or not record.has_results:
        return set(range(1, step))
    reader, cell = TreeReader(session.recovery.mounted, record, space.model.files_disk), session.cell

    def compare() -> Comparison:
        tree = space.listing(reader, crash.state).tree
        return Comparison(space.calls(reader), crash.cut, tree, cell.keeps_inodes)

    marks, missing = space.model.trace.marks(), session.guest.retrying(compare).missing
    return {step_at(cell, marks, one.effect.call.call.cut) for one in missing if one.effect}
