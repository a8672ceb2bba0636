"""The notes that a trace has in place of a request that the disk did not carry out, or at a power cut."""

from enum import StrEnum

from testbed.trace.format import Note, Trace

_SOURCE = "disk"


class DiskFault(StrEnum):
    """A fault that the plan gave the disk. The values are part of the trace format."""

    FAILED_WRITE = "failed write"
    FAILED_FLUSH = "failed flush"
    IGNORED_FLUSH = "ignored flush"
    POWER_CUT = "power cut"  # the first of two, in the trace of a recovery

    def note(self, **facts: int) -> Note:
        return Note(_SOURCE, {"event": self.value, **facts})


FAILED = {"write": DiskFault.FAILED_WRITE, "flush": DiskFault.FAILED_FLUSH}


def failed_requests(trace: Trace) -> list[tuple[int, str]]:
    """The crash point of each request that got EIO, and whether it was a "write" or a "flush"."""
    notes = trace.notes(_SOURCE)
    return [
        (cut, request) for cut, note in notes for request, fault in FAILED.items() if note["event"] == fault
    ]


def has_power_cut(trace: Trace) -> bool:
    return any(note["event"] == DiskFault.POWER_CUT for _, note in trace.notes(_SOURCE))
