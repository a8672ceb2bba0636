"""The turn of `any-order` in one cell: which execution it models."""

from dataclasses import replace

from testbed.capture.directed import NotReplayed
from testbed.capture.schedules import ANY_ORDER, QUIET
from testbed.capture.supervision import Setting
from testbed.check.runner import NotBuilt
from testbed.crash import schedule_turns
from testbed.crash.any_order import without_a_model
from testbed.crash.any_order.exploration import ModelExploration
from testbed.crash.executions import Executions, NotCaptured
from testbed.crash.session import CellSession
from testbed.judge.evidence import Execution, ScheduleOutcome
from testbed.spaces.followed import CannotFollow, Followed, lasting_nodes
from testbed.spaces.posix import Posix
from testbed.store.cell_folder import BASELINE_TRACE
from testbed.syscalls import posix_trace
from testbed.syscalls.model import CallModel
from testbed.syscalls.ordered import OrderedStates
from testbed.syscalls.patch import UnknownData
from testbed.syscalls.replay import may_share_blocks
from testbed.workload import remote

MODEL_TRACE = "model"

_STEPPED_TRACE = "stores"
_UNORDERED_STORES = (
    "Recovery reads a mapped file whose stores could not all be followed one by one. A page may have held something "
    "between two of them that no crash state has, so no record is called durable."
)


def run(executions: Executions, setting: Setting) -> ScheduleOutcome:
    setting = replace(setting, schedule=QUIET)
    if not executions.session.cell.has_disk:
        return _step_through_stores(executions, setting)
    try:
        followed, problem = _follow(executions, setting)
        outcome = _explore_the_model(executions, followed)
        return _unstepped(problem) if problem else outcome
    except CannotFollow as error:
        return without_a_model.run(executions, setting, error.why)


def _step_through_stores(executions: Executions, setting: Setting) -> ScheduleOutcome:
    """The cell's state space has every order already, but for those of stores to a mapping."""
    session, trace = executions.session, executions.session.trace_name(_STEPPED_TRACE)
    if not _stores_to_a_mapping(_posix(session, BASELINE_TRACE).model.states.calls):
        return ScheduleOutcome("skipped", f"{session.cell.space} has every order, so it is the same as quiet")
    try:
        executions.capture(trace, replace(setting, steps_stores=True))
    except NotCaptured as problem:
        return _unstepped(problem)
    space = _posix(session, trace)
    executions.explore(explored := Execution(trace, schedule=ANY_ORDER.name))
    _doubt_unordered_stores(executions, space, explored)
    return schedule_turns.outcome_of(None, explored.basic_decided)


def _posix(session: CellSession, trace: str) -> Posix:
    space = session.space(trace).as_a_model()
    assert space
    return space


def _follow(executions: Executions, setting: Setting) -> tuple[Followed, NotCaptured | None]:
    """The quiet execution; or, if it stores to a mapping, another in which each store is seen by itself.

    Also gives the reason if there could be no such other.
    """
    session = executions.session

    def follow(trace: str) -> Followed:
        return Followed(session.recovery, session.folder, trace, session.folder.base(trace))

    followed, final, problem = follow(BASELINE_TRACE), session.prepared.final, None
    if _stores_to_a_mapping(followed.calls):
        try:
            stepped = session.trace_name(_STEPPED_TRACE)
            final = executions.capture(stepped, replace(setting, steps_stores=True)).recorder.live
            followed = follow(stepped)
        except NotCaptured as error:  # a call that fills a write-protected page fails
            problem = error
    assert final
    followed.require_the_whole_story(final)
    return followed, problem


def _unstepped(problem: NotCaptured) -> ScheduleOutcome:
    return ScheduleOutcome("sampled", f"with its mappings write-protected, {problem}")


def _stores_to_a_mapping(calls: CallModel) -> bool:
    stored = {effect.node for effect in calls.effects if effect.call.call.is_store}
    return not lasting_nodes(calls).isdisjoint([*stored, *(one.node for one in calls.unseen_mappings)])


def _explore_the_model(executions: Executions, followed: Followed) -> ScheduleOutcome:
    session, result = executions.session, executions.result
    trace = session.trace_name(MODEL_TRACE)
    explored, before = Execution(trace, schedule=ANY_ORDER.name), len(result.evidence.executions)
    try:
        space = _load(session, followed, trace)
        exploration = ModelExploration(session, result, explored, space)
        exploration.run()
    except (CannotFollow, NotBuilt, NotReplayed, UnknownData) as error:
        # A tree has failed, and the real filesystem has either shown that or could not be asked.
        if isinstance(error, NotReplayed) or len(result.evidence.executions) > before + 1:
            return ScheduleOutcome("left-out", _why(error))
        del result.evidence.executions[before:]
        result.uncount(ANY_ORDER.name)
        session.folder.drop_trace(trace)
        raise CannotFollow(_why(error)) from None
    result.followed, result.model = followed, (trace, space)
    # The model has no rule for blocks that two files share.
    sharing = [number for number, one in enumerate(session.cell.filesystems) if one.traits.shares_blocks]
    has_clones = any(
        effect.volume in sharing and may_share_blocks(effect) for effect in followed.calls.effects
    )
    lacks_something = exploration.director.refusals or has_clones or session.trees.minds_times
    result.model_suffices = explored.basic_decided and not lacks_something
    _doubt_unordered_stores(executions, space, explored)
    return schedule_turns.outcome_of(None, explored.basic_decided)


def _load(session: CellSession, followed: Followed, trace: str) -> Posix:
    """Store the model's trace, and make sure that recovery takes its last tree for the real one."""
    folder = session.folder
    model = followed.model([one.orders for one in session.cell.filesystems], folder, trace, session.outage)
    posix_trace.empty_disk(model.states).save(folder.base_path(trace))
    folder.share_base(followed.trace, folder.files_disk_path(trace))
    session.oracle.add_trace(trace, model.trace, session.prepared.baseline)
    assert isinstance(model.states, OrderedStates)
    last = model.states.after(len(model.states.calls.effects))
    scenario = remote.at_the_end(session.cell, model.trace)[0]
    seen = followed.checks.own_view(session.recovery, last, scenario).checked.observation
    if session.oracle.baseline_problem(replace(session.prepared.baseline, after_run=seen, trace=trace)):
        raise CannotFollow(
            "recovery depends on something that the model lacks, such as the order of a directory"
        )
    space = session.spaces[trace] = Posix(model, followed.checks)
    return space


def _why(error: Exception) -> str:
    if isinstance(error, CannotFollow):
        return error.why
    if isinstance(error, UnknownData):
        return "a tree of the model needs data that the record lacks"
    return (
        f"a tree of the model could not be built ({error.error})"
        if isinstance(error, NotBuilt)
        else str(error)
    )


def _doubt_unordered_stores(executions: Executions, space: Posix, explored: Execution) -> None:
    states = space.model.states
    lasting = lasting_nodes(states.calls)
    unordered = {
        part
        for part, effect in states.data
        if (call := states.calls.effects[effect].call.call).is_store
        and not call.is_stepped
        and part.node in lasting
    }
    if any(("sector", part) in view.answers for view in space.checks.views for part in unordered):
        explored.decided = []
        executions.result.schedule_coverage[ANY_ORDER.name].exhaustive = False
        executions.result.notes.append(_UNORDERED_STORES)
