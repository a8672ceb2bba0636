"""When a live crash strikes. The moments are chosen from the control's execution, which shows what to expect."""

from bisect import bisect_right
from dataclasses import dataclass
from random import Random

from testbed.base import text
from testbed.errors import Inconclusive
from testbed.judge.history import History
from testbed.plan.tables.crash import CrashTable
from testbed.trace.format import Trace
from testbed.trace.marks import Mark

_MAX_TRIALS = 20  # by default, where there are more acks or points than this
_RANDOM_TRIALS = 10


@dataclass(frozen=True)
class CrashPoint:
    """At the `count`th mark with this verb (and name), or `delay` seconds after it. Count 0 is the start."""

    verb: str | None
    count: int
    name: str | None = None
    delay: float | None = None

    def counts(self, mark: Mark) -> bool:
        return self.verb in (None, mark.verb) and self.name in (None, mark.key)


def choose(crash: CrashTable, control: Trace) -> list[CrashPoint]:
    if crash.at == "random":
        return _random(control, crash.trials or _RANDOM_TRIALS, Random(crash.seed))
    marks = [mark for _, mark in control.marks()]
    if crash.at == "acks":
        acks = sum(mark.verb == "ack" for mark in marks)
        trials = crash.trials or min(acks, _MAX_TRIALS)
        return [CrashPoint("ack", -(-(trial + 1) * acks // trials)) for trial in range(trials)]
    points = _points([mark.key for mark in marks if mark.verb == "point"])
    if not points:
        raise Inconclusive('at = "points" needs points, and run made none. Call `mark point NAME`.')
    names = len({point.name for point in points})
    return [
        points[trial % len(points)]
        for trial in range(crash.trials or min(len(points), max(names, _MAX_TRIALS)))
    ]


def require_begins(control: History) -> None:
    """A record with no begin may be on the disk before any mark names it; with threads, even at an ack.

    Unknown keys and values can be let pass, if no record has a begin. A deletion, or a value that comes
    back, cannot be told from a loss.
    """
    for record in control.records:
        if record.begin is None and (control.has_begins or record.repeats or record.value is None):
            raise Inconclusive(
                f"a crash just before the ack of {text.quoted(record.key)} would look like a violation, since "
                "that record has no begin. Call `mark begin` before each write, or use method replay."
            )


def _points(names: list[str]) -> list[CrashPoint]:
    """Every name's first passing comes before any second one."""
    passed: dict[str, int] = {}
    points = []
    for name in names:
        passed[name] = passed.get(name, 0) + 1
        points.append(CrashPoint("point", passed[name], name))
    return sorted(points, key=lambda point: point.count)


def _random(control: Trace, trials: int, random: Random) -> list[CrashPoint]:
    """Even in time, but counted from the mark before, so that a faster or slower execution is struck alike."""
    marks = [event for event in control.events if event.mark]
    times = [0, *(event.microseconds for event in marks)]
    # Before its first begin, a program is only starting up.
    first = 0 if marks[0].mark and marks[0].mark.verb == "ack" else times[1]
    span = control.events[-1].microseconds - first
    moments = []
    for trial in range(trials):
        when = first + span * (trial + random.random()) / trials
        count = bisect_right(times, when) - 1
        moments.append(CrashPoint(None, count, delay=(when - times[count]) / 1e6))
    return moments
