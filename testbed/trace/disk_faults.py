"""The notes that a trace has in place of a request that the disk did not carry out."""

from enum import StrEnum

from testbed.trace.format import Note, Trace

_SOURCE = "disk"


class DiskFault(StrEnum):
    """A fault that the plan gave the disk. The values are part of the trace format."""

    FAILED_WRITE = "failed write"
    FAILED_FLUSH = "failed flush"
    IGNORED_FLUSH = "ignored flush"

    def note(self, **facts: int) -> Note:
        return Note(_SOURCE, {"event": self.value, **facts})


FAILED = {"write": DiskFault.FAILED_WRITE, "flush": DiskFault.FAILED_FLUSH}


def failed_requests(trace: Trace) -> list[tuple[int, str]]:
    """The crash point of each request that got EIO, and whether it was a "write" or a "flush"."""
    notes = trace.notes(_SOURCE)
    return [
        (cut, request) for cut, note in notes for request, fault in FAILED.items() if note["event"] == fault
    ]
