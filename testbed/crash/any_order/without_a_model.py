"""What `any-order` does for a program that its model cannot follow.

The fixed schedules write back all that is dirty at once. These executions take each file by itself, and in pieces.
They stand in for the model only where the program leaves the kernel no further choice.
"""

from dataclasses import replace

from testbed.capture.schedules import ANY_ORDER, PIECEWISE
from testbed.capture.supervision import Setting
from testbed.crash import schedule_turns
from testbed.crash.executions import Executions
from testbed.crash.session import CellSession
from testbed.judge.evidence import Execution, ScheduleOutcome
from testbed.vm.agent.command import PiecewiseNotes

_MOST_AT_ONCE = 2  # with more, to withhold one at a time does not give each mixture
_MOST_WITHHELD = 6


def run(executions: Executions, setting: Setting, why: str) -> ScheduleOutcome:
    """`why` says what the model cannot follow."""
    if not {"commit", "writeback", "both"} <= set(executions.session.cell.schedules):
        return ScheduleOutcome("left-out", why)
    explored: list[Execution] = []

    def explore(name: str, withheld: str = "") -> PiecewiseNotes:
        trace = executions.session.trace_name(name)
        captured = executions.capture(trace, replace(setting, schedule=PIECEWISE, withheld=withheld))
        explored.append(Execution(trace, schedule=ANY_ORDER.name))
        executions.explore(explored[-1])
        return captured.running.piecewise

    first = explore("piecewise")
    others = [explore(f"piecewise-{n}", path) for n, path in enumerate(first.overlapping[:_MOST_WITHHELD], 2)]
    if not all(one.basic_decided for one in explored):
        return schedule_turns.outcome_of(None, basic_decided=False)
    if further := _further_choice(first, others) or _choice_between_disks(executions.session):
        return ScheduleOutcome("sampled", f"{why}; and fixed orders are not enough, since {further}")
    executions.result.notes.append(
        f"The model of any-order cannot follow this program: {why}. Its files were written back one at a time "
        "and in pieces instead, so no record is called durable."
    )
    return ScheduleOutcome("replaced", why)


def _further_choice(first: PiecewiseNotes, others: list[PiecewiseNotes]) -> str | None:
    if first.was_too_late:
        return "a long append, or writes to two files, are synced with no call in between"
    if first.most_at_once > _MOST_AT_ONCE or len(first.overlapping) > _MOST_WITHHELD:
        return "too many files have unsynced data at the same time"
    if not all(one.has_withheld for one in others):
        return "its files have other names in each execution"
    return None


def _choice_between_disks(session: CellSession) -> str | None:
    """The fixed schedules commit all disks together."""
    assert session.prepared.supervised
    activity, volumes = session.prepared.supervised.activity, range(len(session.cell.volumes))
    changed = {number for number in volumes if activity.may_have_changed(number)}
    return (
        "it changes several disks, which commit in any order"
        if len(changed - {*session.outage.powered}) > 1
        else None
    )
