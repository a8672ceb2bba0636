"""The disk that a workload runs on: it records each request in a trace, and injects the plan's faults.

A request that fails does nothing: a write changes no sector, and a flush leaves the cache as it was. The
trace gets a note in place of a failed request or an ignored flush.

A volume that keeps its power has no flushes of its own in the trace. It gets one each time that the guest has
written all of its files to it.
"""

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from enum import IntEnum
from pathlib import Path
from typing import Literal, Protocol

from testbed.disk.nbd import InjectedError
from testbed.disk.overlay import Overlay
from testbed.trace.disk_faults import FAILED, DiskFault
from testbed.trace.format import Note, TraceWriter
from testbed.trace.layout import Layout
from testbed.trace.marks import Mark

# The read by which the supervisor has its place in the trace noted: so many bytes, so far from the first device's end.
_STAMP_BYTES, _FROM_THE_END = 1536, 3584
_ALL_WRITTEN_BYTES = 2560  # the agent reads these, as far from the end of a volume that keeps its power

Request = Literal["write", "flush", "fua"]  # "fua" is a write's demand to pass the cache


class Treatment(IntEnum):
    """What the disk does with a request. Where faults differ, the last of these wins."""

    OBEY = 0
    IGNORE = 1  # it reports success, and makes nothing durable
    FAIL = 2  # with EIO; for a write or a flush


class RequestFault(Protocol):
    def treat(self, request: Request, number: int) -> Treatment: ...


class Recorder:
    """A disk that records its requests, and the workload's marks, between `start` and `stop`."""

    def __init__(
        self, below: Overlay, faults: Sequence[RequestFault] = (), layout: Layout | None = None
    ) -> None:
        self.size, self.sector = below.size, below.sector
        self.live = Overlay.over(below)
        self.layout = layout or Layout()
        self._faults = [(fault, range(self.size)) for fault in faults]
        self._stamp = [*self.layout.starts, self.size][1] - _FROM_THE_END, _STAMP_BYTES
        powered = map(self.layout.bytes_of, self.layout.outage.powered)
        self._powered = {(own.stop - _FROM_THE_END, _ALL_WRITTEN_BYTES): own for own in powered}
        self._unsettled: set[int] = set()  # those volumes that have been written since their last flush
        self.disk_requests = 0  # all but reads, while the trace was open
        self._requests: Counter[Request] = Counter()
        self.stamps: list[tuple[int, int]] = []  # for each, the crash point and `disk_requests` when it came
        self.last_cut: int | None = None  # once the trace is closed
        self._lock = threading.RLock()
        self._trace: TraceWriter | None = None
        self._failure: Exception | None = None  # why the trace lacks an event
        self._final_disk = below

    @property
    def cut(self) -> int:
        """The current crash point: the number of events in the open trace."""
        with self._lock:
            return self._trace.events if self._trace else 0

    def add_fault(self, fault: RequestFault, volume: int | None) -> None:
        """For the requests to one volume, or to all."""
        with self._lock:
            self._faults.append((fault, range(self.size) if volume is None else self.layout.bytes_of(volume)))

    def start(self, path: Path) -> Overlay:
        """Open the trace. Return its base disk: all that was written before, flushed or not."""
        with self._lock:
            base, self.live = self.live, Overlay.over(self.live)
            self._trace = TraceWriter(path, self.size, self.sector, self.layout)
            return base

    def stop(self) -> Overlay:
        """Close the trace, so that no later flush can extend it. Return the disk as it was then.

        If an error kept an event out of the trace, raise it: the thread that met it may have swallowed it.
        """
        with self._lock:
            trace, self._trace = self._trace, None
            if trace:
                self._final_disk, self.live = self.live, Overlay.over(self.live)
                self.last_cut = trace.events
                trace.close()
                if self._failure:
                    raise self._failure
            return self._final_disk

    def read(self, offset: int, length: int) -> bytes:
        with self._lock:
            if self._trace and (offset, length) == self._stamp:
                self.stamps.append((self._trace.events, self.disk_requests))
            elif (own := self._powered.get((offset, length))) and own.start in self._unsettled:
                self._unsettled.remove(own.start)
                self._record(lambda trace: trace.flush(own.start, len(own)))
            return self.live.read(offset, length)

    def write(self, offset: int, data: bytes, fua: bool = False) -> None:
        with self._lock:
            self.disk_requests += bool(self._trace)
            if self._obeys("write", offset, offset=offset, length=len(data)):
                self._record(lambda trace: trace.write(offset, data, self._note_a_write(offset, fua)))
            self.live.write(offset, data)

    def zero(self, offset: int, length: int, fua: bool = False, trim: bool = False) -> None:
        with self._lock:
            self.disk_requests += bool(self._trace)
            self._record(lambda trace: trace.zero(offset, length, self._note_a_write(offset, fua), trim))
            self.live.zero(offset, length)

    def flush(self, offset: int = 0, length: int = 0) -> None:
        with self._lock:
            self.disk_requests += bool(self._trace)
            if self.layout.keeps_power(offset):
                return
            if self._obeys("flush", offset):
                self._record(lambda trace: trace.flush(offset, length))
            else:
                self.note(DiskFault.IGNORED_FLUSH.note())

    def drain(self) -> None:
        """With no power cut, all that the disk has in its cache gets written in the end."""
        self._record(TraceWriter.flush)

    def mark(self, mark: Mark) -> tuple[int, int]:
        """Returns the crash point after the mark, and `disk_requests` at it."""
        with self._lock:
            self._record(lambda trace: trace.mark(mark))
            return self.cut, self.disk_requests

    def note(self, note: Note) -> None:
        self._record(lambda trace: trace.note(note))

    def _note_a_write(self, offset: int, fua: bool) -> bool:
        """Returns whether it passes the cache."""
        powered = {own.start for own in self._powered.values() if offset in own}
        self._unsettled |= powered
        return fua and not powered and self._obeys("fua", offset)

    def _obeys(self, request: Request, place: int, **facts: int) -> bool:
        """Ask the faults of the device that has this byte. It raises if the request is to fail."""
        if not self._trace:
            return True
        self._requests[request] += 1
        faults = (fault for fault, reach in self._faults if place in reach)
        treatments = (fault.treat(request, self._requests[request]) for fault in faults)
        treatment = max(treatments, default=Treatment.OBEY)
        if treatment is Treatment.FAIL:
            self.note(FAILED[request].note(**facts))
            raise InjectedError
        return treatment is Treatment.OBEY

    def _record(self, add: Callable[[TraceWriter], None]) -> None:
        with self._lock:
            if not self._trace:
                return
            if self._failure:  # a trace with a gap would give impossible crash states
                raise self._failure
            try:
                add(self._trace)
            except Exception as error:
                self._failure = error
                raise
