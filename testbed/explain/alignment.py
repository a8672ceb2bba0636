"""Placing a workload's calls on the trace of the execution that was judged."""

from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate, takewhile

from testbed.explain.tracing import Retrace
from testbed.syscalls.recorded import PlacedSyscall
from testbed.trace.format import EventKind, Trace
from testbed.trace.marks import Mark


class Alignment(ABC):
    """Says which calls had been made at a crash point: a count of calls, or None where that is not known."""

    cuts: list[int]  # at which each call returned, as far as that is known
    _twins: Sequence[
        int | None
    ]  # for each of the trace's marks, its number in the execution that made the calls
    _calls_before: list[int]  # each mark of that execution

    def __init__(self, trace: Trace, calls: int, whole: bool) -> None:
        self.whole = whole  # the calls are those of an execution that ran to its end
        self._trace, self._calls = trace, calls
        self._mark_cuts, self._flushes = [cut for cut, _ in trace.marks()], _flushes(trace)

    def last_mark(self, cut: int) -> int:
        """The crash point of the last mark made by this one; 0 if none was."""
        made = bisect_right(self._mark_cuts, cut)
        return self._mark_cuts[made - 1] if made else 0

    def before(self, cut: int) -> int | None:
        """The calls that had surely returned: those before the last mark."""
        twin = self._twin(cut)
        return None if twin is None else self._calls_before[twin] if twin >= 0 else 0

    def through(self, cut: int) -> int | None:
        """The calls that may have begun: those before the next mark."""
        twin = self._twin(cut)
        if twin is None:
            return None
        if twin + 1 < len(self._calls_before):
            return self._calls_before[twin + 1]
        return self._calls if self.whole else None

    @abstractmethod
    def near(self, cut: int) -> int | None:
        """The calls that had begun, as exactly as that is known."""

    def begun(self, cut: int) -> int | None:
        """The fewest calls that surely include all that had begun."""
        return self.through(cut)

    def flushless(self, first: int, last: int) -> Iterator[tuple[int, int]]:
        """For each stretch between marks that meets these crash points and has no flush: its calls, from and up to."""
        marks, flushes = [0, *self._mark_cuts, len(self._trace.events) + 1], self._flushes
        for number in range(bisect_right(marks, first) - 1, bisect_left(marks, last)):
            start, end = marks[number], marks[number + 1]
            before, through = self.before(start), self.through(start)
            if bisect_left(flushes, start) == bisect_left(flushes, end) and before is not None and through:
                yield before, through

    def _twin(self, cut: int) -> int | None:
        made = bisect_right(self._mark_cuts, cut)
        return self._twins[made - 1] if made else -1


class ExactAlignment(Alignment):
    """For the calls that the supervisor recorded in the judged execution itself."""

    def __init__(self, trace: Trace, calls: Sequence[PlacedSyscall]) -> None:
        super().__init__(trace, len(calls), whole=True)
        self.cuts = [call.position for call in calls]
        self._twins = range(len(self._mark_cuts))
        self._calls_before = [bisect_left(self.cuts, cut) for cut in self._mark_cuts]
        # The calls are in the order of their returns, and one that returns late may have begun early.
        self._earliest_from = list(accumulate((call.began for call in reversed(calls)), min))[::-1]

    def near(self, cut: int) -> int:
        return bisect_left(self._earliest_from, cut)

    def begun(self, cut: int) -> int:
        return self.near(cut)


class RetracedAlignment(Alignment):
    """For the calls of a second execution, under strace. They are placed by its marks, its flushes and the clock."""

    def __init__(self, first: Trace, second: Retrace) -> None:
        super().__init__(first, len(second.calls), second.whole)
        self._second, theirs = second, second.trace.marks()
        self._their_cuts, self._their_flushes = [cut for cut, _ in theirs], _flushes(second.trace)
        self._twins = _twins([mark for _, mark in first.marks()], [mark for _, mark in theirs])
        ends = [call.position for call in second.calls]
        self._calls_before = [bisect_right(ends, position) for position in second.positions]
        self._times = [event.microseconds / 1e6 for event in second.trace.events]
        self.cuts = list(self._place())  # of the first calls: as far as both executions went alike

    def near(self, cut: int) -> int | None:
        before, through = self.before(cut), self.through(cut)
        if before is None or through is None or cut == self.last_mark(cut):
            return before
        return max(before, min(through, bisect_left(self.cuts, cut) + 1))

    def _place(self) -> Iterator[int]:
        alike = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], enumerate(self._twins)))
        both_ended = alike == len(self._mark_cuts) == len(self._their_cuts)
        ours = [0, *self._mark_cuts, len(self._trace.events) + 1]
        theirs = [0, *self._their_cuts, len(self._times) + 1]
        calls = [0, *self._calls_before, len(self._second.calls)]
        cut = 0
        for number in range(alike + both_ended):
            here, there = self._anchors(ours[number : number + 2], theirs[number : number + 2])
            for call in self._second.calls[calls[number] : calls[number + 1]]:
                returned = bisect_right(self._times, call.returned - self._second.clock)
                cut = max(cut, _carried_over(returned, there, here))
                yield cut

    def _anchors(self, ours: list[int], theirs: list[int]) -> tuple[list[int], list[int]]:
        """Between two marks, the flushes are landmarks too, if both executions sent as many."""
        here, there = (
            flushes[bisect_left(flushes, start) : bisect_left(flushes, end)]
            for flushes, (start, end) in zip(
                (self._flushes, self._their_flushes), (ours, theirs), strict=True
            )
        )
        if len(here) != len(there):
            return ours, theirs
        return [ours[0], *here, ours[1]], [theirs[0], *there, theirs[1]]


def _flushes(trace: Trace) -> list[int]:
    return [
        index + 1 for index, event in enumerate(trace.events) if event.kind == EventKind.FLUSH or event.fua
    ]


def _carried_over(cut: int, source: Sequence[int], target: Sequence[int]) -> int:
    cut = max(source[0], min(cut, source[-1] - 1))
    at = bisect_right(source, cut) - 1
    length, room = source[at + 1] - 1 - source[at], max(0, target[at + 1] - 1 - target[at])
    return target[at] + (round((cut - source[at]) * room / length) if length else 0)


def _twins(ours: list[Mark], theirs: list[Mark]) -> list[int | None]:
    """For each of our marks, the number of the same mark among theirs. Threads may have changed the order."""
    numbers = {name: number for number, name in enumerate(_names(theirs))}
    twins = [numbers.get(name) for name in _names(ours)]
    in_step = all(twin in (number, None) for number, twin in enumerate(twins))
    if in_step and all(a.verb == b.verb for a, b in zip(ours, theirs, strict=False)):
        # Keys may be random, or hold the time.
        return [number if number < len(theirs) else None for number in range(len(ours))]
    return twins


def _names(marks: list[Mark]) -> Iterator[tuple[str, str, int]]:
    counts: Counter[tuple[str, str]] = Counter()
    for mark in marks:
        counts[mark.verb, mark.key] += 1
        yield mark.verb, mark.key, counts[mark.verb, mark.key]
