"""Where a plan asks for crashes: `[crash] after` for replay, and `at` and `trials` for the live methods."""

from bisect import bisect_right
from dataclasses import dataclass
from random import Random

from testbed.base import spans, text
from testbed.base.spans import Span
from testbed.capture.run_line import EXIT
from testbed.errors import Inconclusive
from testbed.judge.history import History
from testbed.plan.cell import Cell
from testbed.plan.tables.crash import CrashTable
from testbed.trace import restart as restarts
from testbed.trace import strike as strikes
from testbed.trace.format import Trace
from testbed.trace.marks import STEP_KEY, Mark
from testbed.trace.strike import Strike
from testbed.workload import remote

_MAX_TRIALS = 20  # by default, where there are more acks or points than this
_RANDOM_TRIALS = 10


@dataclass(frozen=True)
class TrialPoint:
    """When a trial crashes: at the `count`th mark with this verb and name, or `delay` seconds after it.

    A verb or name of None matches any. Count 0 is the start.
    """

    verb: str | None
    count: int
    name: str | None = None
    delay: float | None = None

    def counts(self, mark: Mark) -> bool:
        return self.verb in (None, mark.verb) and self.name in (None, mark.key)


def first_allowed(after: str | None, trace: Trace) -> int:
    """The earliest crash point that the plan allows. `after` names a point that the workload marks."""
    if restart := restarts.of(trace):
        return restart.at
    if after is None:
        return 0
    for cut, mark in trace.marks():
        if (mark.verb, mark.key) == ("point", after):
            return cut
    if strike := strikes.of(trace):  # `run` has failed, and the point is its exit
        return strike.ended or strike.at
    raise Inconclusive(f"run never called `mark point {after}`, which [crash] after names. Add the mark.")


def scope(after: str | None, trace: Trace) -> list[Span]:
    """The crash points to explore.

    A second run may begin by undoing the first one's work, so it is judged at its end. After a kill, a later sync
    would hide that it has trusted unsynced work. So it is then also judged at its first new ack and its first request.
    """
    restart, end = restarts.of(trace), len(trace.events)
    if not restart and (strike := strikes.of(trace)):
        return [(cut, cut) for cut in _after_a_fault(strike, first_allowed(after, trace), trace)]
    if not restart or restart.is_cut_anywhere:
        return [(first_allowed(after, trace), end)]
    acks = [(cut, (mark.key, mark.value)) for cut, mark in trace.marks() if mark.verb == "ack"]
    old = {record for cut, record in acks if cut < restart.at}
    new = (cut for cut, record in acks if cut > restart.at and record not in old)
    sent = (cut for cut in remote.requests(trace) if cut > restart.at)
    early = [next(new, end), next(sent, end)] if restart.cuts_early else []
    return [(cut, cut) for cut in sorted({*early, end})]


def in_crashed_steps(cell: Cell, trace: Trace) -> list[Span]:
    """The crash points that `Cell.crashed_steps` leaves. It narrows only a first life that no fault has struck.

    Any other step may be several operations, and what `state` prints between those is not known.
    """
    end = len(trace.events)
    if cell.crashed_steps is None or restarts.of(trace) or strikes.of(trace):
        return [(0, end)]
    begins = {mark.value: cut for cut, mark in trace.marks() if (mark.verb, mark.key) == ("begin", STEP_KEY)}
    return spans.union(
        (begins[str(step)], begins.get(str(step + 1), end + 1) - 1)
        for step in cell.crashed_steps
        if str(step) in begins
    )


def scope_of(cell: Cell, trace: Trace) -> list[Span]:
    """As `scope`, within the steps that are crashed."""
    if not (steps := in_crashed_steps(cell, trace)):
        raise Inconclusive("run ended before the first step that is to be crashed.")
    cuts = scope(cell.crash.after, trace)
    return cuts if cell.crashed_steps is None else spans.intersect(cuts, steps)


def _after_a_fault(strike: Strike, first: int, trace: Trace) -> list[int]:
    """A later sync may make up for one that has failed. So the power is also cut at the acks before that one."""
    end = strike.ended or len(trace.events)
    if not strike.cuts_power:
        return list(strike.synced or [end])
    acks = [cut for cut, mark in trace.marks() if mark.verb == "ack" and max(strike.at, first) <= cut <= end]
    later = range(acks[0], end) if acks else ()
    flushes = {
        next((cut for cut in later if trace.events[cut].flushes(disk)), end) for disk in trace.layout.starts
    }
    lasts = (max(cut for cut in acks if cut <= flush) for flush in flushes if acks)
    return sorted({*acks[:1], *lasts, end, *strike.synced})


def starts_after_the_exit(cell: Cell) -> bool:
    """Whether the plan asks only about power cuts that come once `run`, or the wrapped command, has exited."""
    after = cell.crash.after
    return after is not None and (after == cell.exit_point or (after == EXIT and cell.marks_steps))


def name_mark(mark: Mark | None) -> str:
    if mark is None:
        return "the start"
    if mark.key == STEP_KEY:
        return f"the {'start' if mark.verb == 'begin' else 'exit'} of step {mark.value}"
    return f"the {mark.verb}{' ' if mark.verb == 'point' else ' of '}{text.quoted(mark.key)}"


def choose(crash: CrashTable, baseline: Trace) -> list[TrialPoint]:
    """A crash point for each trial. The baseline's trace shows which marks to expect."""
    if crash.at == "random":
        return _random(baseline, crash.trials or _RANDOM_TRIALS, Random(crash.seed))
    marks = [mark for _, mark in baseline.marks()]
    if crash.at == "acks":
        acks = sum(mark.verb == "ack" for mark in marks)
        trials = crash.trials or min(acks, _MAX_TRIALS)
        return [TrialPoint("ack", -(-(trial + 1) * acks // trials)) for trial in range(trials)]
    points = _points([mark.key for mark in marks if mark.verb == "point"])
    if not points:
        raise Inconclusive('at = "points" needs points, and run made none. Call `mark point NAME`.')
    names = len({point.name for point in points})
    return [
        points[trial % len(points)]
        for trial in range(crash.trials or min(len(points), max(names, _MAX_TRIALS)))
    ]


def require_begins(baseline: History) -> None:
    """Raise if a live crash could make a correct program look wrong, for want of `mark begin`.

    A record with no begin may be on the disk before any mark names it; with threads, even at an ack.
    Unknown keys and values can be allowed, if no record has a begin. A deletion, or a value that comes
    back, cannot be told from a loss.
    """
    for record in baseline.records:
        if record.begin is None and (baseline.has_begins or record.repeats or record.value is None):
            raise Inconclusive(
                f"a crash just before the ack of {text.quoted(record.key)} would look like a violation, since "
                "that record has no begin. Call `mark begin` before each write, or use method replay."
            )


def _points(names: list[str]) -> list[TrialPoint]:
    """Order the named points: the first time that each is marked comes before any second time."""
    passed: dict[str, int] = {}
    points = []
    for name in names:
        passed[name] = passed.get(name, 0) + 1
        points.append(TrialPoint("point", passed[name], name))
    return sorted(points, key=lambda point: point.count)


def _random(baseline: Trace, trials: int, random: Random) -> list[TrialPoint]:
    """Spread trials evenly in time. Each is a delay from a mark, so that it fits a slower execution too."""
    marks = [event for event in baseline.events if event.mark]
    times = [0, *(event.microseconds for event in marks)]
    # Before its first begin, a program is only starting up.
    first = 0 if marks[0].mark and marks[0].mark.verb == "ack" else times[1]
    span = baseline.events[-1].microseconds - first
    chosen = []
    for trial in range(trials):
        when = first + span * (trial + random.random()) / trials
        count = bisect_right(times, when) - 1
        chosen.append(TrialPoint(None, count, delay=(when - times[count]) / 1e6))
    return chosen
