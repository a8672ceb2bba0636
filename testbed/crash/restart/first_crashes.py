"""The first crashes from which the program is restarted: which they are, and the disk and the past of each."""

import tempfile
from bisect import bisect_left
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path

from testbed.base import spans
from testbed.base.spans import Span
from testbed.capture import directed
from testbed.capture.later_lives import Past
from testbed.check.runner import RecoveryRunner
from testbed.crash.crash_points import first_allowed
from testbed.crash.method import CrashResult, Recovered
from testbed.crash.restart.repeats import in_a_repeated_step
from testbed.crash.session import CellSession
from testbed.disk.crash_states import CrashState
from testbed.disk.overlay import Overlay
from testbed.judge.evidence import Observation
from testbed.judge.history import History
from testbed.plan.cell import Cell
from testbed.plan.wrapped import at_a_restart
from testbed.search.basic import Basic, Kind
from testbed.search.explorer import Explorer
from testbed.spaces.blocks import Blocks
from testbed.spaces.posix import Posix
from testbed.spaces.space import StateSpace
from testbed.store.cell_folder import CellFolder
from testbed.syscalls import directions
from testbed.syscalls.ordered import OrderedCrash
from testbed.syscalls.record import Record
from testbed.syscalls.tree import Tree
from testbed.trace.format import Note, Trace
from testbed.trace.marks import Mark
from testbed.workload import remote

_DIRECTED = "first"
_TELLING_KINDS = (Kind.ALL_LOST, Kind.PREFIX, Kind.TORN, Kind.LOST, Kind.NO_DATA)
_FEWEST = 16  # if the call sites give fewer distinct trees, further ones are taken


@dataclass(frozen=True)
class FirstCrash:
    """One crash state on which recovery is right, at the last crash point at which it is."""

    folder: CellFolder
    trace: str
    space: StateSpace
    state: CrashState
    cut: int
    scenario: remote.Scenario
    past: Past

    def disk(self, recovery: RecoveryRunner) -> Overlay:
        """Once the filesystem itself has recovered."""
        return settled_disk(recovery, self.space, self.state)


def settled_disk(recovery: RecoveryRunner, space: StateSpace, state: CrashState) -> Overlay:
    disk = space.disk(recovery, state)
    return disk if isinstance(disk, Overlay) else recovery.build(Overlay.over(disk), [])


def past_of(cell: Cell, trace: Trace, history: History | None, cut: int, scenario: remote.Scenario) -> Past:
    """With the `history` of that trace, it also says what may have been written with no mark so far."""
    said: list[Mark | Note] = [one for event in trace.events[:cut] if (one := event.mark or event.note)]
    if not at_a_restart(cell).keeps_marks:
        return Past([one for one in said if isinstance(one, Note)], scenario)
    unmarked = (r for r in (history.records if history else ()) if r.begin is None and (r.ack or 0) > cut)
    return Past([*said, *(Mark("begin", r.key, r.value, any_value=r.any_value) for r in unmarked)], scenario)


def choose(session: CellSession, result: CrashResult) -> list[FirstCrash]:
    """The latest come first, since they have the most to lose."""
    found = (
        _of_the_model(session, *result.model)
        if result.model
        else _of_real_disks(session, result.recovered.values())
    )
    return sorted(found, key=lambda one: -one.cut)


def is_real(session: CellSession, crash: FirstCrash) -> bool:
    """Whether it is a state of the cell's own space. A tree of the model of `any-order` is not."""
    return crash.space.traits.has_disk == session.cell.has_disk


def on_the_real_filesystem(session: CellSession, crash: FirstCrash) -> Iterator[FirstCrash]:
    """What the filesystem leaves, when it is directed to that tree. Each lasts until the next is taken."""
    if is_real(session, crash):
        yield crash
        return
    space = crash.space.as_a_model()
    assert space
    model = space.model
    tree = model.crashed(crash.state)
    assert isinstance(tree, OrderedCrash)
    early, late = (directions.towards(tree, crash.cut, (), commits_late) for commits_late in (False, True))
    for way in [early] if early == late else [early, late]:
        with tempfile.TemporaryDirectory() as scratch:
            folder = session.folder.elsewhere(Path(scratch))
            source = model.states.calls, model.trace
            cut = session.guest.retrying(
                partial(directed.capture, session.guest, model.files_disk, source, way, folder, _DIRECTED)
            )
            blocks = Blocks(folder, _DIRECTED)
            yield FirstCrash(folder, _DIRECTED, blocks, CrashState(cut), cut, crash.scenario, crash.past)


def _of_the_model(session: CellSession, trace: str, space: Posix) -> Iterator[FirstCrash]:
    """Recovery may not look at a file that the second run needs, so its read sets cannot tell the trees apart."""
    cell, model = session.cell, space.model
    start = first_allowed(cell.crash.after, model.trace)
    scenarios = [one for one in remote.scenarios(cell, model.trace) if one.last >= start]
    explorer = Explorer(model, [(max(start, one.first), one.last) for one in scenarios], cell.crash.seed)
    is_repeated = in_a_repeated_step(cell, model.trace, space.record())
    basic = sorted((one for one in explorer.basic() if not is_repeated(one.cut)), key=lambda one: one.cut)
    telling, taken = _last_from_each_site(basic, space.record()), set[Hashable]()
    if not cell.marks_steps:
        # All of `run` is run again. A copy of a record that is saved already can be lost, and nothing shows.
        torn = [one for one in reversed(basic) if one.kind is Kind.TORN]
        telling += _last_from_each_site(torn, space.record())
    for number, one in enumerate([*sorted(telling, key=lambda one: -one.cut), *reversed(basic)]):
        if number >= len(telling) and len(taken) >= _FEWEST:
            return
        session.cancellation.check()
        state, scenario = one.make(), scenarios[one.window]
        crashed = model.crashed(state)
        if (identity := (one.window, _likeness(crashed.tree()))) in taken:
            continue
        seen = space.checks.view(session.recovery, crashed, scenario).checked.observation
        cuts = explorer.cuts_allowing(one.window, model.contents(state))
        if crash := _at_its_last_point(session, trace, space, state, scenario, seen, cuts):
            taken.add(identity)
            yield crash


def _last_from_each_site(basic: Sequence[Basic], record: Record) -> list[Basic]:
    """The last in the order of `basic`. A change is torn in several ways: two of those are taken."""
    sites, last = _Sites(record), dict[Hashable, list[Basic]]()
    for one in (one for one in basic if one.kind in _TELLING_KINDS):
        alike = last.setdefault((one.window, one.kind, one.site or sites.before(one.cut)), [])
        is_of_the_same_change = alike and (alike[0].cut, alike[0].repeat) == (one.cut, one.repeat)
        alike[:] = [alike[0], one] if is_of_the_same_change else [one]
    return [one for alike in last.values() for one in alike]


def _likeness(tree: Tree) -> Hashable:
    nodes = ((path, tree.nodes[number]) for path, _, number in tree.walk())
    return hash(
        tuple(
            (path, n.nature, n.mode, n.content.size, frozenset(n.content.pages.items())) for path, n in nodes
        )
    )


def _of_real_disks(session: CellSession, recovered: Iterable[Recovered]) -> Iterator[FirstCrash]:
    """With no model, only the states that have been mounted are known to be distinct trees."""
    for trace, group in groupby(recovered, lambda one: one.trace):
        space, states = session.space(trace), sorted(group, key=lambda one: -one.cut)
        model, sites, taken = space.model, _Sites(space.record() or Record()), set[Hashable]()
        start = first_allowed(session.cell.crash.after, model.trace)
        is_repeated = in_a_repeated_step(session.cell, model.trace, space.record())
        for number, one in enumerate(one for one in states if not is_repeated(one.cut)):
            place = one.scenario.name, sites.before(one.cut), not one.state.changes
            if place in taken and number >= _FEWEST:
                continue
            window = max(start, one.scenario.first), one.scenario.last
            cuts = spans.intersect(model.cuts_allowing(model.contents(one.state)), [window])
            if crash := _at_its_last_point(session, trace, space, one.state, one.scenario, one.seen, cuts):
                taken.add(place)
                yield crash


def _at_its_last_point(
    session: CellSession,
    trace: str,
    space: StateSpace,
    state: CrashState,
    scenario: remote.Scenario,
    seen: Observation,
    cuts: Sequence[Span],
) -> FirstCrash | None:
    wrong = spans.union(span for one in session.oracle.anomalies_anywhere(trace, seen) for span in one.cuts)
    if seen.timed_out or not (right := spans.subtract(cuts, wrong)):
        return None
    cut, history = right[-1][1], session.oracle.histories[trace]
    past = past_of(session.cell, space.model.trace, history, cut, scenario)
    return FirstCrash(
        session.folder, trace, space, space.model.state(cut, space.model.contents(state)), cut, scenario, past
    )


class _Sites:
    def __init__(self, record: Record) -> None:
        self._calls = [one.call for one in record.calls.values()]

    def before(self, cut: int) -> int:
        """The site of the last call that had begun by this crash point."""
        count = bisect_left(self._calls, cut, key=lambda call: call.cut)
        return self._calls[count - 1].site if count else 0
