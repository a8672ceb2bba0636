"""`[crash] fail_write` and `fail_flush`: one request of `run` gets EIO."""

from collections.abc import Sequence
from typing import ClassVar

from testbed.disk.recorder import Request, Treatment
from testbed.errors import Inconclusive
from testbed.faults.fault import Fault
from testbed.trace import disk_faults
from testbed.trace.format import EventKind, Trace


class _FailedRequest(Fault):
    request: ClassVar[Request]
    event: ClassVar[EventKind]
    is_reported = True

    def treat(self, request: Request, number: int) -> Treatment:
        return Treatment.FAIL if (request, number) == (self.request, self.value) else Treatment.OBEY

    def missed(self, traces: Sequence[Trace]) -> Inconclusive | None:
        if any(
            request == self.request for trace in traces for _, request in disk_faults.failed_requests(trace)
        ):
            return None
        most = max(sum(event.kind == self.event for event in trace.events) for trace in traces)
        return Inconclusive(
            f"{self.request} {self.value} was to fail, but the disk got only {most} before the crash. "
            + (f"Lower {self.key}." if most else "Make run sync.")
        )


class FailedWrite(_FailedRequest):
    key = "fail_write"
    request = "write"
    event = EventKind.WRITE


class FailedFlush(_FailedRequest):
    key = "fail_flush"
    request = "flush"
    event = EventKind.FLUSH
