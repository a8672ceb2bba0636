"""The block devices that the host serves."""

from __future__ import annotations

import fcntl
import mmap
import os
from contextlib import suppress
from functools import cache

from agent import linux

_BLKFLSBUF = 0x1261
_ALL_WRITTEN_BYTES, _FROM_THE_END = 2560, 3584  # as in testbed/disk/recorder.py


@cache
def served() -> list[BlockDevice]:
    """In the order of the host's list."""
    names = {}
    for name in os.listdir("/sys/block"):
        with suppress(OSError):
            names[linux.read(f"/sys/block/{name}/serial")] = name
    found: list[BlockDevice] = []
    while device := names.get(f"testbed-{len(found)}"):
        found.append(BlockDevice(device))
    if not found:
        raise OSError("the kernel sees no test disk; it needs CONFIG_VIRTIO_PCI and CONFIG_VIRTIO_BLK")
    return found


def read(path: str, places: list[list[int]]) -> bytes:
    """From any block device, past the cache. Each place is an offset and a length. It ends at an error."""
    data = bytearray()
    with suppress(OSError), open(os.open(path, os.O_RDONLY | os.O_DIRECT), "rb", 0) as device:
        for offset, length in places:
            with mmap.mmap(-1, length) as aligned:
                count = os.preadv(device.fileno(), [aligned], offset)
                data += aligned[:count]
    return bytes(data)


class BlockDevice:
    def __init__(self, name: str) -> None:
        self.name = name
        self.path = "/dev/" + name
        self._scheduler = self.queue("scheduler").partition("[")[2].partition("]")[0]
        self._has_scheduler = True

    def queue(self, setting: str) -> str:
        return linux.read(f"/sys/block/{self.name}/queue/{setting}")

    def use_scheduler(self, wanted: bool) -> None:
        """Without its I/O scheduler, an emulated guest replays a long journal a third faster."""
        if wanted != self._has_scheduler:
            self._has_scheduler = wanted
            with suppress(OSError), open(f"/sys/block/{self.name}/queue/scheduler", "w") as setting:
                setting.write(self._scheduler if wanted else "none")

    def is_idle(self) -> bool:
        return linux.read(f"/sys/block/{self.name}/inflight").split() == ["0", "0"]

    def writes(self) -> int:
        return int(linux.read(f"/sys/block/{self.name}/stat").split()[4])

    def say_that_all_is_written(self) -> None:
        """By a read that no filesystem makes, so that the host knows its place among the requests."""
        size = 512 * int(linux.read(f"/sys/block/{self.name}/size"))
        read(self.path, [[size - _FROM_THE_END, _ALL_WRITTEN_BYTES]])

    def release(self) -> None:
        """Drop every cached sector. That writes the dirty ones, so it comes before the swap."""
        # An exclusive open succeeds only once no mount, in any namespace, holds the device.
        fd = os.open(self.path, os.O_RDONLY | os.O_EXCL)
        try:
            fcntl.ioctl(fd, _BLKFLSBUF)
        finally:
            os.close(fd)
