"""Taking a cell's schedules in turn: which need to run, how each is supervised, and what became of it."""

from collections.abc import Iterator
from dataclasses import replace

from testbed.capture.activity import Shares
from testbed.capture.holding import Holding, Holds
from testbed.capture.schedules import QUIET, SCHEDULES
from testbed.capture.supervision import Setting
from testbed.crash.crash_points import first_allowed
from testbed.crash.method import CrashResult
from testbed.crash.session import CellSession
from testbed.judge.evidence import ScheduleOutcome
from testbed.plan.cell import Cell
from testbed.results import ScheduleName
from testbed.store.cell_folder import BASELINE_TRACE
from testbed.syscalls.content import PAGE

_SPARE_CALLS = 100
_UNSEEN_SYNCS = (
    "The workload uses io_uring or native AIO. If it syncs that way, the schedule slow cannot hold "
    "those syncs back, and an ack that races one can be missed."
)


def turns(session: CellSession, result: CrashResult) -> Iterator[tuple[ScheduleName, Setting | None]]:
    """Each schedule that has to run. The caller then notes its outcome in the evidence; until then it is left out."""
    names, outcomes = session.schedules, result.evidence.schedules
    outcomes |= dict.fromkeys(names, ScheduleOutcome("left-out", "the cell stopped early"))
    needless = {name: outcome for name in names if (outcome := _why_not_to_run(session, name))}
    outcomes |= needless
    waiting = [name for name in names if name not in needless]
    supervised = session.prepared.supervised
    if supervised and supervised.activity.has_unseen_syncs and "slow" in waiting:
        result.notes.append(_UNSEEN_SYNCS)
    modelled = _in_the_model(session.cell)
    while waiting:
        name = waiting.pop(0)
        if result.evidence.nondeterministic:
            outcomes[name] = ScheduleOutcome("left-out", "recovery is not deterministic")
            continue
        if result.model_suffices and name in modelled:
            outcomes[name] = ScheduleOutcome("skipped", "any-order has every order of commits and write-back")
            continue
        session.stopping.check()
        session.forecast.next_schedule(len(set(waiting) - modelled))
        yield name, _setting(session, name)


def outcome_of(setting: Setting | None, basic_decided: bool, gave_up_a_hold: bool = False) -> ScheduleOutcome:
    """For a schedule that ran to its end."""
    if gave_up_a_hold:
        return ScheduleOutcome("sampled", "a hold gave up on a thread that stayed busy and made no call")
    if setting and setting.shares != Shares():
        return ScheduleOutcome("sampled", "the kernel acted after only some of the calls")
    if not basic_decided:
        return ScheduleOutcome("sampled", "the budget ended within the basic states")
    return ScheduleOutcome("explored")


def _in_the_model(cell: Cell) -> set[ScheduleName]:
    """The schedules that add nothing to `any-order` here, as long as its model fits the program."""
    # Only a real disk can have a torn page, a lost flush, or damage that fsck finds.
    has_more = cell.disk.sector < PAGE or cell.faults or cell.runs_fsck
    if cell.crash.schedules or has_more or not all(one.is_modelled for one in cell.filesystems):
        return set()
    return {name for name, schedule in SCHEDULES.items() if schedule.steps}


def _why_not_to_run(session: CellSession, name: ScheduleName) -> ScheduleOutcome | None:
    prepared = session.prepared
    if name == QUIET.name:
        return None
    if not prepared.supervised:
        return ScheduleOutcome("left-out", f"the supervisor cannot run: {prepared.obstacle}")
    equal = prepared.supervised.activity.equal_schedule(SCHEDULES[name], session.cell)
    if equal and equal[0] in session.schedules:
        return ScheduleOutcome("skipped", f"{equal[1]}, so it is the same as {equal[0]}")
    return None


def _setting(session: CellSession, name: ScheduleName) -> Setting | None:
    if not (supervised := session.prepared.supervised):
        return None
    cell, schedule, shares = session.cell, SCHEDULES[name], Shares()
    # A cell that has failed cannot pass on a sample, so that is enough for it too.
    if schedule.steps and (cell.coverage == "sample" or session.stopping.is_about_to_stop):
        shares = supervised.activity.shares(
            first_allowed(cell.crash.after, session.folder.trace(BASELINE_TRACE))
        )
    # Threads that make more calls than the whole quiet execution did are in a loop that only the held one can end.
    most_calls = supervised.activity.calls + _SPARE_CALLS
    holding = Holding(Holds.SYNCS, most_calls) if schedule.holds_syncs else Holding()
    return replace(
        supervised.setting, schedule=schedule, holding=holding, shares=shares, seed=cell.crash.seed
    )
