"""A quick search of another model than the cell's own, for the notes on what a program relies on."""

import time
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

from testbed.base import spans
from testbed.crash.any_order.suspects import Suspect
from testbed.crash.crash_points import first_allowed, in_crashed_steps
from testbed.crash.session import CellSession
from testbed.disk.crash_states import CrashState
from testbed.judge.anomaly import Anomaly
from testbed.judge.checkers.registry import PROMISE_OF
from testbed.judge.evidence import Observation
from testbed.judge.oracle import Oracle
from testbed.search.basic import Kind
from testbed.search.explorer import Explorer
from testbed.spaces.followed import Followed
from testbed.spaces.posix import Posix
from testbed.store.cell_folder import CellFolder
from testbed.syscalls.orders import Orders
from testbed.workload import remote

_TRACE = "model"
# Those in which a sync would have helped.
_KINDS = (Kind.ALL_LOST, Kind.LOST, Kind.KEPT, Kind.NO_DATA, Kind.LOST_AND_OTHERS_TORN)
_CALLS_OF_A_SITE = 2
_SHARE_OF_A_SAMPLE = 0.1  # of the cell's time


@dataclass(frozen=True)
class Failure:
    """A tree that breaks a promise."""

    suspect: Suspect
    state: CrashState
    scenario: remote.Scenario
    anomaly: Anomaly
    site: Hashable  # of the change that it is about
    trace: str = _TRACE

    @property
    def cut(self) -> int:
        return self.suspect.cut

    @property
    def seen(self) -> Observation:
        return self.suspect.view.checked.observation


def on_a_model(
    session: CellSession, followed: Followed, orders: Sequence[Orders], folder: CellFolder
) -> CellSession:
    """A session whose one trace is the model's. With no `orders`, that is `posix`."""
    folder.drop_trace(_TRACE)
    model, oracle = followed.model(orders, folder, _TRACE), Oracle(session.oracle.gate, session.oracle.method)
    oracle.add_trace(_TRACE, model.trace, session.prepared.baseline)
    return replace(session, folder=folder, oracle=oracle, spaces={_TRACE: Posix(model, followed.checks)})


def space_of(session: CellSession) -> Posix:
    space = session.spaces[_TRACE]
    assert type(space) is Posix
    return space


def failures(session: CellSession) -> Iterator[Failure]:
    """Among the basic states of the first calls from each place in the program."""
    cell, oracle, space = session.cell, session.oracle, space_of(session)
    model, start = space.model, first_allowed(cell.crash.after, space.model.trace)
    allowed = spans.intersect([(start, model.last_cut)], in_crashed_steps(cell, model.trace))
    scenarios = remote.within(remote.scenarios(cell, model.trace), allowed)
    explorer = Explorer(model, [(one.first, one.last) for one in scenarios], cell.crash.seed)
    anomalies, tried = cache(partial(oracle.anomalies_anywhere, _TRACE)), set()
    stop_at = time.monotonic() + _SHARE_OF_A_SAMPLE * (time.monotonic() - session.started)
    for basic in explorer.basic():
        if basic.repeat >= _CALLS_OF_A_SITE or (cell.coverage == "sample" and time.monotonic() > stop_at):
            return
        if basic.kind not in _KINDS:
            continue
        session.cancellation.check()
        session.working("looking for what the program relies on")
        state, scenario = basic.make(), scenarios[basic.window]
        view = space.checks.view(session.recovery, crashed := model.crashed(state), scenario)
        if view.is_borrowed and any(
            spans.contains(one.cuts, basic.cut) for one in anomalies(view.checked.observation)
        ):
            view = space.checks.own_view(session.recovery, crashed, scenario)
        reads = model.read_set(state, view.answers)
        cuts = explorer.cuts_allowing(basic.window, reads)
        for anomaly in anomalies(view.checked.observation):
            is_broken = oracle.is_promised(anomaly.kind) and PROMISE_OF[anomaly.kind] != "accountable"
            if (
                is_broken
                and (view, anomaly.kind) not in tried
                and (both := spans.intersect(cuts, anomaly.cuts))
            ):
                tried.add((view, anomaly.kind))
                cut = both[0][0]
                site = (
                    basic.site or model.states.calls.effects[model.states.calls.count(cut) - 1].call.call.site
                )
                yield Failure(Suspect(view, cut, reads), model.state(cut, reads), scenario, anomaly, site)
