"""The journal `changed-paths` reads the tree between the command's exit and its acks.

A timer's commit in that moment would hide a loss, so such a cell may fail but may not pass.
"""

from testbed.trace.format import EventKind, Trace

JOURNAL = "changed-paths"

_REASON = (
    "the kernel flushed the disk of its own accord just after the command had exited, so what is safe may be so "
    "by luck. Try again; with fewer or smaller files it is less likely."
)


def problem(trace: Trace) -> str | None:
    exits = [cut for cut, mark in trace.marks() if (mark.verb, mark.key) == ("point", "exit")]
    flushed = any(event.kind == EventKind.FLUSH or event.fua for event in trace.events[exits[-1] :])
    return _REASON if flushed else None
