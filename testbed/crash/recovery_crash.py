"""`[crash] second_crashes`: the power fails again, while the guest recovers from the first crash.

Each recovery gets a trace with three parts: the run up to the first crash; the writes that turn the disk into
the crash state, and a flush; then all that repair, mount, `recover` and unmount wrote. Only the crash points of
that last part are explored. No mark follows the first crash, so they are judged by what was promised at it.
"""

from dataclasses import replace
from decimal import Decimal
from functools import partial
from itertools import chain, zip_longest

from testbed.base.text import plural
from testbed.capture.schedules import SCHEDULES
from testbed.check.check import Check
from testbed.check.tree_cache import TreeCache
from testbed.crash.allowance import Allowance
from testbed.crash.exploration import Exploration
from testbed.crash.method import CrashResult
from testbed.crash.session import CellSession
from testbed.disk.crash_states import BlockCrashModel
from testbed.disk.recorder import Recorder
from testbed.judge.evidence import Evidence, Execution
from testbed.search.explorer import Probe
from testbed.trace.disk_faults import DiskFault
from testbed.trace.format import Event, EventKind, Trace
from testbed.workload import remote


class _RecordedCheck(Check):
    """A check whose writes go into a trace."""

    disk: Recorder

    def device(self) -> Recorder:
        return self.disk


def crash_recoveries(session: CellSession, result: CrashResult, first: Exploration) -> None:
    """Record the recovery of some of the states that `first` checked, and explore each of those traces."""
    total, chosen = result.coverage, _choose(result.evidence, first)[: session.cell.crash.second_crashes]
    result.notes.append(
        f"Second crashes covered the recovery of {len(chosen)} of the {Decimal(total.states):.9g} crash states, "
        f"in {plural(len(chosen), 'trace')} named recovery-N. The counts of states include theirs."
    )
    for number, probe in enumerate(chosen, 1):
        session.working(f"recording recovery {number} of {len(chosen)}")
        name = f"recovery-{number}"
        since = session.guest.retrying(partial(_record, session, first, probe, name))
        session.oracle.add_trace(name, session.folder.trace(name), session.prepared.baseline)
        second = Execution(name)
        result.coverage.checks += 1  # the one that was recorded
        allowance = Allowance(session.cell.crash, share=1 / len(chosen))
        try:
            Exploration(session, result, second, allowance, TreeCache(), since).run()
        finally:
            # How each record stood at its ack was settled by the first crash.
            second.cache_kept = [one for one in first.states.execution.cache_kept if one.last <= probe.cut]


def _choose(evidence: Evidence, first: Exploration) -> list[Probe]:
    """Order the states that recovered. It prefers states with different recovery output, then later crash points."""
    model, groups = first.space.model, dict[int, dict[int, Probe]]()
    latest = [(_at_its_last_cut(model, probe), seen) for probe, seen in first.states.recovered]
    for probe, seen in sorted(latest, key=lambda pair: -pair[0].cut):
        if not evidence.observations[seen].failure:
            groups.setdefault(seen, {}).setdefault(model.fingerprint(probe.state), probe)
    rounds = zip_longest(*(group.values() for group in groups.values()))
    return [probe for probe in chain.from_iterable(rounds) if probe]


def _at_its_last_cut(model: BlockCrashModel, probe: Probe) -> Probe:
    """Move a state to the last crash point that can leave it, since by then the most has been promised."""
    return replace(probe, cut=model.cuts_allowing(model.contents(probe.state))[-1][1])


def _record(session: CellSession, first: Exploration, probe: Probe, name: str) -> int:
    """Write the trace and its base. Returns the crash point at which the recovery starts."""
    model, recorder = first.space.model, Recorder(first.space.model.base)
    recorder.start(session.folder.trace_path(name))
    try:
        for event in model.trace.events[: probe.cut]:
            _copy(model.trace, event, recorder)
        _cut_the_power(model, probe, recorder)
        since = recorder.cut
        recorder.faults = session.cell.unreported_faults
        steps = SCHEDULES[first.states.execution.schedule or "quiet"].steps
        session.recovery.check_once(
            _RecordedCheck(recorder, remote.Scenario(None, since, since), provoked=steps)
        )
    finally:
        recorder.stop()
    session.folder.share_base(first.states.execution.trace, session.folder.base_path(name))
    return since


def _copy(trace: Trace, event: Event, recorder: Recorder) -> None:
    if event.mark:
        recorder.mark(event.mark)
    elif event.note:
        recorder.note(event.note)
    elif event.kind == EventKind.FLUSH:
        recorder.flush()
    elif event.kind == EventKind.WRITE:
        recorder.write(event.offset, trace.payload(event), event.fua)
    else:
        recorder.zero(event.offset, event.length, event.fua, trim=event.kind == EventKind.TRIM)


def _cut_the_power(model: BlockCrashModel, probe: Probe, recorder: Recorder) -> None:
    recorder.note(DiskFault.POWER_CUT.note())
    for sector, content in model.state(probe.cut, model.contents(probe.state)).changes.items():
        recorder.write(sector * model.sector, model.data(sector, content))
    recorder.flush()
