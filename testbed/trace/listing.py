"""A trace as lines to read."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from testbed.base.text import plural, printable
from testbed.trace.format import Event, EventKind, Trace
from testbed.trace.log_marks import text_of


def lines(trace: Trace) -> Iterator[str]:
    """Each event, with the number of the crash point that follows it."""
    kinds = Counter(event.kind for event in trace.events)
    counts = ", ".join(f"{count:,} {kind.name.lower()}" for kind, count in sorted(kinds.items()))
    layout = trace.layout
    for device in layout.devices:
        power = ", which keeps its power" if device.volume in layout.outage.powered else ""
        yield f"the disk {device.name} of {device.size:,} bytes, in sectors of {trace.sector}{power}"
    if not layout.devices:
        yield f"a disk of {trace.size:,} bytes, in sectors of {trace.sector}"
    yield f"{plural(len(trace.events), 'event')}{': ' if counts else ''}{counts}"
    yield ""
    yield f"{'point':>7} {'ms':>9}  event"
    pending = dict.fromkeys(layout.starts, 0)  # writes, by the start of their device
    for cut, event in enumerate(trace.events, 1):
        flushed = [start for start in pending if event.flushes(start)]
        count = sum(pending[start] for start in flushed or pending)
        described = printable(_described(event, trace, count)).replace("\n", "\\n")
        yield f"{cut:>7} {event.microseconds / 1000:>9.1f}  {described}"
        pending |= dict.fromkeys(flushed, 0)
        pending[layout.starts[layout.number_at(event.offset)]] += event.writes and not event.fua
    if left := sum(pending.values()):
        yield f"\nit ends with {plural(left, 'write')} unflushed"


def _described(event: Event, trace: Trace, pending: int) -> str:
    if event.mark:
        said = text_of(event.mark)
        if event.mark.verb == "ack" and pending:
            return f"{said}  ({plural(pending, 'write')} unflushed)"
        return f"point {said}" if event.mark.verb == "point" else said
    if event.note:
        return f"{event.note.source}: {json.dumps(event.note.data)}"
    name, offset = trace.layout.locate(event.offset)
    disk = f" on {name}" if name and event.length else ""
    if event.kind == EventKind.FLUSH:
        return f"flush of {plural(pending, 'write')}{disk}"
    covered = replace(event, offset=offset).sectors(trace.sector)
    where = f"sectors {covered[0]}-{covered[-1]}" if len(covered) > 1 else f"sector {covered.start}"
    return f"  {event.kind.name.lower()} {where}{disk}, {event.length:,} bytes{', FUA' if event.fua else ''}"
