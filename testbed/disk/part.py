"""One block device's part of a cell's space of bytes."""

import threading

from testbed.disk.nbd import Device
from testbed.disk.overlay import ReadableDisk


class ReadablePart:
    def __init__(self, whole: ReadableDisk, start: int, size: int) -> None:
        self.size, self.sector = size, whole.sector
        self._whole = whole
        self._start = start

    def read(self, offset: int, length: int) -> bytes:
        return self._whole.read(self._start + offset, length)


class Part(ReadablePart):
    """Each is served in a thread of its own, so the parts of one whole share a `lock`."""

    _whole: Device

    def __init__(self, whole: Device, start: int, size: int, lock: threading.Lock) -> None:
        super().__init__(whole, start, size)
        self._lock = lock

    def read(self, offset: int, length: int) -> bytes:
        with self._lock:
            return super().read(offset, length)

    def write(self, offset: int, data: bytes, fua: bool = False) -> None:
        with self._lock:
            self._whole.write(self._start + offset, data, fua)

    def zero(self, offset: int, length: int, fua: bool = False, trim: bool = False) -> None:
        with self._lock:
            self._whole.zero(self._start + offset, length, fua, trim)

    def flush(self, offset: int = 0, length: int = 0) -> None:
        with self._lock:
            self._whole.flush(self._start + offset, length or self.size)
