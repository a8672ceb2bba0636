"""One trace and its system calls as a single sequence of steps, which is what a timeline draws."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from testbed.base.text import quoted
from testbed.report.wording import shortened, size
from testbed.store.schema import Call
from testbed.trace.format import Event, EventKind, Note, Trace
from testbed.trace.layout import Layout
from testbed.trace.marks import Mark
from testbed.trace.restart import Moment
from testbed.workload.remote import SOURCE as DESTINATION

LANES = MARKS, CALLS, WRITES, FLUSHES, FAULTS, REMOTE = (
    "marks",
    "system calls",
    "writes",
    "flushes",
    "faults",
    "destination",
)

_SYNCS = {"fsync", "fdatasync", "sync", "syncfs", "msync"}


@dataclass(frozen=True, slots=True)
class Step:
    """One event or system call, with the lane and the shape in which it is drawn."""

    cut: int  # the first at which it has happened; a call has the crash point at which it returned
    lane: str
    shape: str
    label: str
    text: str


@dataclass(frozen=True)
class Steps:
    """All steps of a trace, in order."""

    steps: list[Step]
    before: list[int]  # by crash point: how many steps come before it

    def edge(self, cut: int) -> int:
        return self.before[max(0, cut)] if cut < len(self.before) else len(self.steps)


def merge(trace: Trace, calls: Sequence[Call], dropped: Collection[int], has_disk: bool = True) -> Steps:
    """`dropped` has the crash points of the writes that a crash state lacks. Those of `posix` are imaginary."""
    returned = defaultdict(list)
    for call in calls:
        returned[min(max(call.cut, 0), len(trace.events))].append(_call(call))
    steps, before = returned[0], [0]
    for cut, event in enumerate(trace.events, 1):
        is_recovered = event.note is not None and event.note.data.get("event") == Moment.RECOVERED
        if (has_disk or event.mark or event.note) and not is_recovered:
            steps.append(_event(cut, event, cut in dropped, trace.layout))
        before.append(len(steps))
        steps += returned.get(cut, [])
    return Steps(steps, before)


def _call(call: Call) -> Step:
    text = shortened(call.text, 200) + (f"  at {shortened(call.source, 120)}" if call.source else "")
    return Step(call.cut, CALLS, "sync" if call.name in _SYNCS else "call", shortened(call.name, 16), text)


def _event(cut: int, event: Event, dropped: bool, layout: Layout) -> Step:
    if event.mark:
        return _mark(cut, event.mark)
    if event.note:
        return _note(cut, event.note)
    name, offset = layout.locate(event.offset)
    disk = f" of {name}" if name and event.length else ""
    if event.kind == EventKind.FLUSH:
        text = f"flush{disk}: every earlier write{' to it' if disk else ''} is now durable"
        return Step(cut, FLUSHES, "flush", name if name and disk else "", text)
    text = f"{event.kind.name.lower()} {size(event.length)} at byte {offset:,}{disk}"
    text += (", FUA" if event.fua else "") + (" (dropped)" if dropped else "")
    return Step(cut, WRITES, "dropped" if dropped else "write", "", text)


def _mark(cut: int, mark: Mark) -> Step:
    text = f"{mark.verb} {shortened(mark.key, 60)}"
    if mark.verb != "point" and not mark.any_value:
        text += " --deleted" if mark.value is None else f" {quoted(mark.value)}"
    text += f" ({shortened(mark.evidence, 40)})" if mark.evidence else ""
    return Step(cut, MARKS, mark.verb, f"{mark.verb} {shortened(mark.key, 18)}", text)


def _note(cut: int, note: Note) -> Step:
    """An event at the destination, a fault that the disk was given, or a moment of a restart."""
    name = shortened(str(note.data.get("event", note.source)), 16)
    fields = (
        f"{k}={shortened(str(v), 24)}" for k, v in note.data.items() if k != "event" and v not in ("", None)
    )
    lane, shape = (REMOTE, "remote") if note.source == DESTINATION else (FAULTS, "fault")
    return Step(cut, lane, shape, name, shortened(" ".join([name, *fields]), 200))
