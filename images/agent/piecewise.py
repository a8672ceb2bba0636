"""Writing back one file at a time, in pieces, for a program whose changes the host cannot follow call by call."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import suppress

from agent import linux, paths, places, testdisk

_PAGE = 4096
_MOST_PATHS = 100


class Piecewise:
    """For one command. It also notes which further orders the kernel could have taken."""

    def __init__(self, withheld: str) -> None:
        """The file that has this path is never written back."""
        self._withheld, self._withheld_inodes = withheld, set[tuple[int, int]]()
        self._known = {_identity(status): status for _, status in self._files()}
        self._unsynced: dict[tuple[int, int], str] = {}  # paths
        self._overlapping = set[str]()  # each had unsynced data at the same time as another
        self._most_at_once = 0
        self._was_too_late = False  # a write and its sync came between two steps, and there was a choice

    def step(self, to_be_synced: bytes | None) -> None:
        changed, synced = {}, False
        for path, status in sorted(self._files()):
            inode, before = _identity(status), self._known.get(_identity(status))
            if path == self._withheld:
                self._withheld_inodes.add(inode)
            if inode in self._withheld_inodes:
                continue
            with suppress(OSError):
                if self._write_back(path, before.st_size if before else 0, status.st_size):
                    self._unsynced[inode] = changed[inode] = path
                elif status.st_size and (not before or before.st_mtime_ns != status.st_mtime_ns):
                    changed[inode], synced = path, True
        self._was_too_late |= synced and len(changed) > 1
        self._most_at_once = max(self._most_at_once, len(at_once := self._unsynced | changed))
        if len(at_once) > 1:
            self._overlapping |= set(at_once.values())
        if to_be_synced:
            with suppress(OSError):
                self._unsynced.pop(_identity(os.stat(to_be_synced)), None)

    def notes(self) -> dict[str, object]:
        return {
            "overlapping": sorted(self._overlapping)[:_MOST_PATHS],
            "most_at_once": self._most_at_once,
            "was_too_late": self._was_too_late,
            "has_withheld": bool(self._withheld_inodes),
        }

    def _files(self) -> Iterator[tuple[str, os.stat_result]]:
        """Each character of a path is one of its bytes."""
        for folder, _, names in os.walk(os.fsencode(paths.DATA)):
            for name in names:
                with suppress(OSError):
                    if stat.S_ISREG((status := os.lstat(path := os.path.join(folder, name))).st_mode):
                        yield path.decode("latin-1"), status

    def _write_back(self, path: str, old_size: int, size: int) -> bool:
        """Up to the first, a middle and the last page boundary of what is new; then all. Says if any was dirty."""
        start = old_size if old_size < size else 0
        inside = range(start // _PAGE * _PAGE + _PAGE, size, _PAGE)
        ends = sorted({inside[0], inside[len(inside) // 2], inside[-1]}) if inside else []
        was_dirty, volume = False, testdisk.volumes[places.volume_of(os.fsdecode(path.encode("latin-1")))]
        with open(os.open(path.encode("latin-1"), os.O_RDONLY | os.O_NONBLOCK), "rb", 0) as file:
            for end in (*ends, 0):
                before = [device.writes() for device in volume.devices]
                linux.write_back(file.fileno(), 0, end)
                if [device.writes() for device in volume.devices] != before:
                    was_dirty = True
                    volume.commit()
            status = os.fstat(file.fileno())  # another thread may have written meanwhile
            self._known[_identity(status)] = status
            if ends and old_size < size and not was_dirty:
                with suppress(OSError):  # a hole, as after ftruncate or fallocate, has nothing to cut
                    os.lseek(file.fileno(), ends[0], os.SEEK_DATA)
                    self._was_too_late = True
        return was_dirty


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino
