"""The disk that a workload runs on: it behaves as any other, and puts what it is sent into a trace."""

import threading
from collections.abc import Callable
from pathlib import Path

from testbed.disk.layer import Layer
from testbed.disk.trace import Note, TraceWriter
from testbed.marks import Mark


class Recorder:
    def __init__(self, below: Layer) -> None:
        self.size, self.sector = below.size, below.sector
        self.live = Layer.over(below)
        self._lock = threading.RLock()
        self._trace: TraceWriter | None = None
        self._at_the_end = below

    def start(self, path: Path) -> Layer:
        """Open the trace. Returns its base: all that came before, flushed or not."""
        with self._lock:
            base, self.live = self.live, Layer.over(self.live)
            self._trace = TraceWriter(path, self.size, self.sector)
            return base

    def stop(self) -> Layer:
        """Close the trace for good: no later flush can extend it. Returns the disk as it was then."""
        with self._lock:
            trace, self._trace = self._trace, None
            if trace:
                self._at_the_end, self.live = self.live, Layer.over(self.live)
                trace.close()
            return self._at_the_end

    def read(self, offset: int, length: int) -> bytes:
        with self._lock:
            return self.live.read(offset, length)

    def write(self, offset: int, data: bytes, fua: bool = False) -> None:
        with self._lock:
            self._record(lambda trace: trace.write(offset, data, fua))
            self.live.write(offset, data)

    def zero(self, offset: int, length: int, fua: bool = False, trim: bool = False) -> None:
        with self._lock:
            self._record(lambda trace: trace.zero(offset, length, fua, trim))
            self.live.zero(offset, length)

    def flush(self) -> None:
        self._record(TraceWriter.flush)

    def mark(self, mark: Mark) -> None:
        self._record(lambda trace: trace.mark(mark))

    def note(self, note: Note) -> None:
        self._record(lambda trace: trace.note(note))

    def _record(self, add: Callable[[TraceWriter], None]) -> None:
        with self._lock:
            if self._trace:
                add(self._trace)
