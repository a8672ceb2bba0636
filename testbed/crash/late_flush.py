"""A guard for a workload that wraps a user's command, and reads the tree between its exit and the acks.

If the kernel's timer commits in that moment, it hides a loss. So such a cell may fail, but may not pass.
"""

from testbed.errors import Inconclusive
from testbed.trace.format import EventKind, Trace


def problem(trace: Trace, exit_point: str) -> Inconclusive | None:
    """Why the cell may not pass, if the disk was flushed after the command had exited."""
    exits = [cut for cut, mark in trace.marks() if (mark.verb, mark.key) == ("point", exit_point)]
    if not any(event.kind == EventKind.FLUSH or event.fua for event in trace.events[exits[-1] :]):
        return None
    return Inconclusive(
        "the kernel flushed the disk of its own accord just after the command had exited, so what is safe may be "
        "so by luck. Try again; with fewer or smaller files it is less likely."
    )
