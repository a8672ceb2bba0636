"""Placing the calls of the traced execution on the trace of the one that was judged."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import takewhile

from testbed.explain.tracing import Retrace
from testbed.trace.format import EventKind, Trace
from testbed.trace.marks import Mark


class Alignment:
    """Says which calls had been made at a crash point: a count of calls, or None where the executions differ."""

    def __init__(self, first: Trace, second: Retrace) -> None:
        self._first, self._second = first, second
        self.whole = second.whole  # the traced execution ran to its end
        ours, theirs = first.marks(), second.trace.marks()
        self._mark_cuts, self._their_cuts = [cut for cut, _ in ours], [cut for cut, _ in theirs]
        self._twins = _twins([mark for _, mark in ours], [mark for _, mark in theirs])
        ends = [call.position for call in second.calls]
        self._calls_before = [bisect_right(ends, position) for position in second.positions]
        self._flushes = _flushes(first), _flushes(second.trace)
        self._times = [event.microseconds / 1e6 for event in second.trace.events]
        self.cuts = list(self._place())  # of the first calls: as far as both executions went alike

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
        return len(self._second.calls) if self.whole else None

    def near(self, cut: int) -> int | None:
        """The calls that had begun, going by the times at which they returned."""
        before, through = self.before(cut), self.through(cut)
        if before is None or through is None or cut == self.last_mark(cut):
            return before
        return max(before, min(through, bisect_left(self.cuts, cut) + 1))

    def flushless(self, first: int, last: int) -> Iterator[tuple[int, int]]:
        """For each stretch between marks that meets these crash points and has no flush: its calls, from and up to."""
        marks, flushes = [0, *self._mark_cuts, len(self._first.events) + 1], self._flushes[0]
        for number in range(bisect_right(marks, first) - 1, bisect_left(marks, last)):
            start, end = marks[number], marks[number + 1]
            before, through = self.before(start), self.through(start)
            if bisect_left(flushes, start) == bisect_left(flushes, end) and before is not None and through:
                yield before, through

    def _twin(self, cut: int) -> int | None:
        made = bisect_right(self._mark_cuts, cut)
        return self._twins[made - 1] if made else -1

    def _place(self) -> Iterator[int]:
        alike = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], enumerate(self._twins)))
        both_ended = alike == len(self._mark_cuts) == len(self._their_cuts)
        ours = [0, *self._mark_cuts, len(self._first.events) + 1]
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
            for flushes, (start, end) in zip(self._flushes, (ours, theirs), strict=True)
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
