"""A trace as lines to read."""

import json
from collections import Counter
from collections.abc import Iterator

from testbed.base.text import plural, printable
from testbed.trace.format import Event, EventKind, Trace
from testbed.trace.log_marks import text_of


def lines(trace: Trace) -> Iterator[str]:
    """Each event, with the number of the crash point that follows it."""
    kinds = Counter(event.kind for event in trace.events)
    counts = ", ".join(f"{count:,} {kind.name.lower()}" for kind, count in sorted(kinds.items()))
    yield f"a disk of {trace.size:,} bytes, in sectors of {trace.sector}"
    yield f"{plural(len(trace.events), 'event')}{': ' if counts else ''}{counts}"
    yield ""
    yield f"{'point':>7} {'ms':>9}  event"
    pending = 0
    for cut, event in enumerate(trace.events, 1):
        described = printable(_described(event, trace.sector, pending)).replace("\n", "\\n")
        yield f"{cut:>7} {event.microseconds / 1000:>9.1f}  {described}"
        pending = 0 if event.kind == EventKind.FLUSH else pending + (event.writes and not event.fua)
    if pending:
        yield f"\nit ends with {plural(pending, 'write')} unflushed"


def _described(event: Event, sector: int, pending: int) -> str:
    if event.mark:
        said = text_of(event.mark)
        if event.mark.verb == "ack" and pending:
            return f"{said}  ({plural(pending, 'write')} unflushed)"
        return f"point {said}" if event.mark.verb == "point" else said
    if event.note:
        return f"{event.note.source}: {json.dumps(event.note.data)}"
    if event.kind == EventKind.FLUSH:
        return f"flush of {plural(pending, 'write')}"
    covered = event.sectors(sector)
    where = f"sectors {covered[0]}-{covered[-1]}" if len(covered) > 1 else f"sector {covered.start}"
    return f"  {event.kind.name.lower()} {where}, {event.length:,} bytes{', FUA' if event.fua else ''}"
