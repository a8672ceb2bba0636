"""Sweeping a fault over the calls of `run`. Each place takes one execution for each way in which it is struck."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

from testbed.base import spans
from testbed.capture import execution
from testbed.capture.call_recorder import Obstacle
from testbed.capture.struck_lives import Struck
from testbed.check.tree_cache import MAX_BYTES, MAX_ENTRIES
from testbed.crash.allowance import Allowance
from testbed.crash.crash_points import first_allowed, in_crashed_steps, starts_after_the_exit
from testbed.crash.exploration import Exploration
from testbed.crash.restart.repeats import in_a_repeated_step
from testbed.crash.session import CellSession
from testbed.crash.sweep import steadiness
from testbed.crash.sweep.places import Group, NotJudged, NotReached, Sweeping
from testbed.crash.sweep.second_runs import SecondRuns
from testbed.errors import Inconclusive
from testbed.faults.aim import Aim, Way
from testbed.faults.fault import CallFault
from testbed.results import PlaceGroup
from testbed.store.cell_folder import BASELINE_TRACE, CellFolder
from testbed.syscalls.file_kinds import kinds_of_file
from testbed.syscalls.record import Record, RecordedCall
from testbed.syscalls.wording import call_and_file
from testbed.trace import disk_faults
from testbed.trace import strike as strikes
from testbed.trace.format import EventKind, Trace
from testbed.trace.strike import Strike
from testbed.vm.agent.files import TreeDigest

_LEAST_SECONDS, _RUN_FACTOR = 10, 2  # for a fault that lasts, against the baseline's `run`


@dataclass(frozen=True)
class _Place:
    call: RecordedCall
    visit: int
    ways: Sequence[Sequence[Way]]


def run(sweeping: Sweeping, fault: CallFault) -> None:
    session = sweeping.session
    record, supervised = session.folder.record(BASELINE_TRACE), session.prepared.supervised
    if not record or not supervised or not record.has_results:
        raise Inconclusive(
            f"{fault.key} is aimed at the calls of run, which could not be traced: "
            f"{session.prepared.why_not_traced}. Put that right, or leave out this fault."
        )
    if supervised.activity.has_unseen_syncs:
        sweeping.leave_out("run uses io_uring or native AIO, and no fault can be aimed at such a request.")
    steadiness.require(sweeping)
    if fault.cuts_power:
        _cut_the_power_with_no_fault(sweeping)
    striker = _Striker(sweeping, fault)
    with closing(striker.second_runs) as second_runs:
        sweeping.run(_groups(session, fault, record), striker.strike, second_runs.run)
        second_runs.finish()


def _cut_the_power_with_no_fault(sweeping: Sweeping) -> None:
    """What is lost even so must get its own cause, and not be blamed on the fault."""
    session, result = sweeping.session, sweeping.result
    end = session.oracle.histories[BASELINE_TRACE].last_cut
    baseline = result.evidence.executions.pop()
    Exploration(session, result, baseline, Allowance(session.cell.crash, 0.1), only=end).run()
    sweeping.restarts.look_at_the_evidence()
    if session.oracle.has_failed(result.evidence):
        result.notes.append(
            "A power cut at the end of run breaks a promise even with no error from the disk. Fix that first: it can "
            "hide what an error does."
        )


def _groups(session: CellSession, fault: CallFault, record: Record) -> list[Group[_Place]]:
    """By call site, and by the kind of file."""
    cell, trace = session.cell, session.folder.trace(BASELINE_TRACE)
    # The power is still cut after the exit, so that scope says nothing of the fault.
    start = 0 if starts_after_the_exit(cell) else first_allowed(cell.crash.after, trace)
    steps = in_crashed_steps(cell, trace)
    visits, by_site = Counter[int](), defaultdict[int, list[_Place]](list)
    for one in (one for one in record.calls.values() if not one.call.is_noticed_later):
        visits[one.call.site] += 1
        is_allowed = one.call.cut >= start and spans.contains(steps, one.call.cut)
        if is_allowed and (ways := fault.ways(one, trace)):
            by_site[one.call.site].append(_Place(one, visits[one.call.site], ways))
    is_repeated, groups = in_a_repeated_step(cell, trace, record), []
    for places in by_site.values():
        kinds, by_kind = (
            kinds_of_file(place.call.path for place in places),
            defaultdict[str, list[_Place]](list),
        )
        for place in places:
            by_kind[kinds[place.call.path]].append(place)
        for kind, alike in by_kind.items():
            last = alike[-1].call
            what = call_and_file(last, kind if len({place.call.path for place in alike}) > 1 else None)
            result = PlaceGroup(what=what, places=len(alike), call=last.call.id)
            groups.append(Group(result, alike, is_basic=not is_repeated(last.call.cut)))
    return groups


class _Striker:
    def __init__(self, sweeping: Sweeping, fault: CallFault) -> None:
        self.second_runs = SecondRuns(sweeping)
        self._sweeping = sweeping
        self._session = sweeping.session
        self._fault = fault

    def strike(self, group: Group[_Place], place: _Place) -> bool:
        seconds = max(_LEAST_SECONDS, _RUN_FACTOR * self._session.prepared.run_seconds)
        has_broken = False
        for series in place.ways:
            for way in series:
                aim = Aim(way, place.call.call.site, place.visit, seconds, self._fault.cuts_power)
                with self._sweeping.scratch() as folder:
                    tree = self._capture(aim, folder)
                    strike = self._require_struck(aim, folder.trace(BASELINE_TRACE))
                    own, is_wrong = self._explore(aim, folder)
                    has_broken |= is_wrong
                    if not is_wrong and not group.tried:
                        self.second_runs.add(own, aim, group.result.what, tree)
                    if not _could_strike_more(way, strike, folder):
                        break
        return has_broken

    def _capture(self, aim: Aim, folder: CellFolder) -> TreeDigest | None:
        """Returns the digest of the files that it leaves."""
        session, guest, trees = self._session, self._session.guest, []
        assert session.prepared.supervised
        setting = session.prepared.supervised.setting
        life = Struck(aim=aim, on_synced=lambda files: trees.append(files.digest(MAX_ENTRIES, MAX_BYTES)))
        self._sweeping.result.coverage.checks += 1
        try:
            guest.retrying(lambda: execution.record(guest, session.prepared.base, folder, setting, life))
        except Obstacle as obstacle:
            guest.discard()
            raise NotJudged(f"the supervisor cannot follow what run does next: {obstacle}") from None
        return trees[-1] if trees else None

    def _require_struck(self, aim: Aim, trace: Trace) -> Strike:
        cell, strike = self._session.cell, strikes.of(trace)
        if not strike or (aim.way.request and not disk_faults.failed_requests(trace)):
            raise NotReached
        if cell.crash.after and not starts_after_the_exit(cell):
            points = (mark.key for cut, mark in trace.marks() if mark.verb == "point" and cut < strike.at)
            if cell.crash.after not in points:
                raise NotReached
        return strike

    def _explore(self, aim: Aim, folder: CellFolder) -> tuple[CellSession, bool]:
        """Also returns whether it has broken a promise, even in a way that is known already."""
        own = self._sweeping.session_of(Struck(aim=aim, on_synced=id), folder)
        found = self._sweeping.restarts.explore(own)
        self._sweeping.adopt(own, found)
        for one in found.recovered.values():
            self._sweeping.audit.add(
                own.space(one.trace).disk(own.recovery, one.state), one.scenario, one.seen
            )
        oracle = own.oracle.for_a_later_life()
        oracle.histories = own.oracle.histories
        return own, any(one.promised for one in oracle.violations(found.evidence))


def _could_strike_more(way: Way, strike: Strike, folder: CellFolder) -> bool:
    """Otherwise the same fault would give the same execution, however long it lasted."""
    record = folder.record(BASELINE_TRACE)
    assert record
    last = [one for one in record.calls.values() if one.call.is_struck][-1]
    if not way.request:
        return any(one.call.needs_room and one.began > last.began for one in record.calls.values())
    later = folder.trace(BASELINE_TRACE).events[(last.returned or last.call).cut : strike.ended]
    return any(event.kind == EventKind[way.request.upper()] for event in later)
