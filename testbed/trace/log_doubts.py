"""What a log leaves unknown about the writes that it records. An import keeps that as notes in the trace."""

from collections.abc import Iterable, Iterator
from typing import Any

from testbed.base import spans
from testbed.base.text import plural
from testbed.trace.format import Note, Trace
from testbed.trace.logwrites import END_MARK, FLUSH, FUA, Entry, Log

_SOURCE = "import"

# The keys are part of the trace format.
_SENTENCES = {
    "unordered": (
        "The log cannot order a FUA write and a plain write to the same place ({places}, the first at byte "
        "{offset:,}): the kernel logs the plain one later, whichever came first. The trace takes it to be the "
        "later one. If it was not, the crash states from there on are of a disk that never existed."
    ),
    "cut marks": (
        "{marks} did not fit in a sector of the log. Each is now a named point, so a record that one of them "
        "began or acknowledged is not checked."
    ),
    "not closed": (
        f"The log does not end with the mark {END_MARK}. If the kernel wrote it, it was copied while in use, "
        "its machine stopped, or its device was full. So the workload's last writes may be missing from it."
    ),
}


def notes_on(log: Log) -> list[Note]:
    found: list[dict[str, str | int]] = []
    order, cut, last = _Order(), 0, None
    for last in log.entries():
        order.add(last)
        cut += last.cut
    order.settle()
    if order.unknown:
        found.append({"event": "unordered", "count": len(order.unknown), "offset": order.unknown[0][0]})
    if cut:
        found.append({"event": "cut marks", "count": cut})
    if last and last.mark and not last.closes:
        found.append({"event": "not closed"})
    return [Note(_SOURCE, facts) for facts in found]


def told_in(trace: Trace) -> list[str]:
    return list(sentences(facts for _, facts in trace.notes(_SOURCE)))


def sentences(notes: Iterable[dict[str, Any]]) -> Iterator[str]:
    for facts in notes:
        if sentence := _SENTENCES.get(facts["event"]):
            count, offset = facts.get("count", 0), facts.get("offset", 0)
            yield sentence.format(places=plural(count, "place"), marks=plural(count, "mark"), offset=offset)


class _Order:
    """Finds the bytes that get a FUA write and then, in the log, a plain one before the next flush."""

    def __init__(self) -> None:
        self.unknown: list[spans.Span] = []
        self._fua: list[spans.Span] = []
        self._plain: list[spans.Span] = []

    def add(self, entry: Entry) -> None:
        span = entry.offset, entry.offset + entry.length - 1
        if entry.flags & FLUSH:  # all that preceded its own data is in the log already
            self.settle()
        elif entry.flags & FUA:
            self._fua.append(span)
        elif self._fua:
            self._plain.append(span)

    def settle(self) -> None:
        self.unknown += spans.intersect(spans.union(self._fua), spans.union(self._plain))
        self._fua, self._plain = [], []
