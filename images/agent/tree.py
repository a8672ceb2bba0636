"""A digest of all that a program can see of a tree, except access times."""

from __future__ import annotations

import errno
import os
import stat
from bisect import bisect_left
from hashlib import blake2b

from agent import testdisk
from agent.extents import extents_of

_SECTOR = 512


class _TooLarge(Exception):
    pass


def digest(
    root: str, most_entries: int, most_bytes: int, written: tuple[str, list[list[int]]] | None = None
) -> tuple[str, str, str] | None:
    """As `Files.digest` in testbed/vm/agent/files.py. None if the tree is too large, or cannot be read."""
    walk = _WrittenWalk(most_entries, most_bytes, *written) if written else _Walk(most_entries, most_bytes)
    try:
        walk.visit(root)
    except (OSError, _TooLarge, RecursionError):
        return None
    return walk.times.hexdigest(), walk.hash.hexdigest(), walk.inodes.hexdigest()


def pieces(root: str, most_entries: int, most_bytes: int) -> set[int] | None:
    """A hash for each name, and for each sector of a file. None in the same cases as for `digest`."""
    walk = _PieceWalk(most_entries, most_bytes)
    try:
        walk.visit(root)
    except (OSError, _TooLarge, RecursionError):
        return None
    return walk.pieces


class _Walk:
    def __init__(self, entries: int, size: int) -> None:
        self.times, self.hash, self.inodes = (blake2b(digest_size=20) for _ in range(3))
        self._entries, self._size = entries, size
        self._first_names: dict[tuple[int, int], str] = {}

    def visit(self, path: str) -> None:
        s = os.lstat(path)
        self._entries -= 1
        if self._entries < 0:
            raise _TooLarge
        self.times.update(b"%d %d," % (s.st_mtime_ns, s.st_ctime_ns))
        self.inodes.update(b"%d %d %d %d %d," % (s.st_ino, s.st_dev, s.st_size, s.st_blocks, s.st_blksize))
        first_name = self._first_names.setdefault((s.st_dev, s.st_ino), path)
        size = 0 if stat.S_ISDIR(s.st_mode) else s.st_size
        self._add(path, first_name, s.st_mode, s.st_nlink, s.st_uid, s.st_gid, size, s.st_rdev, xattrs(path))
        if stat.S_ISLNK(s.st_mode):
            self._add(os.readlink(path))
        elif stat.S_ISREG(s.st_mode) or stat.S_ISDIR(s.st_mode):
            fd = os.open(path, os.O_RDONLY | os.O_NOATIME)
            try:
                names = os.listdir(fd) if stat.S_ISDIR(s.st_mode) else []
                if stat.S_ISREG(s.st_mode):
                    self._contents(path, fd, s.st_size)
            finally:
                os.close(fd)
            for name in names:
                self.visit(f"{path}/{name}")

    def _contents(self, path: str, fd: int, size: int) -> None:
        if size > self._size:  # before any of it is read
            raise _TooLarge
        self._read(fd, 0, size)

    def _read(self, fd: int, offset: int, stop: int) -> None:
        while offset < stop:
            try:
                offset = os.lseek(fd, offset, os.SEEK_DATA)
            except OSError as error:
                if error.errno == errno.ENXIO:
                    return
                raise
            if offset >= stop:
                return
            end = min(stop, os.lseek(fd, offset, os.SEEK_HOLE))
            self._size -= end - offset
            if self._size < 0:
                raise _TooLarge
            data = os.pread(fd, end - offset, offset)
            if len(data) != end - offset or not data:
                raise OSError("short read")
            self._add_data(offset, data)
            offset = end

    def _add_data(self, offset: int, data: bytes) -> None:
        self._add(offset, offset + len(data))
        self.hash.update(data)

    def _add(self, *facts: object) -> None:
        self.hash.update(ascii(facts).encode())


class _WrittenWalk(_Walk):
    """Data in blocks that were never written is as it was on the disk that `start` names."""

    def __init__(self, entries: int, size: int, start: str, written: list[list[int]]) -> None:
        super().__init__(entries, size)
        self._written = written
        self._lasts = [last for _, last in written]
        self._add(start)

    def _contents(self, path: str, fd: int, size: int) -> None:
        done = 0
        for start, place, length in extents_of(fd, testdisk.offset_of(path)):
            for first, end in self._unwritten(place, place + min(length, size - start)):
                self._read(fd, done, start + first - place)
                self._add("at", start + first - place, first, end)
                done = start + end - place
        self._read(fd, done, size)

    def _unwritten(self, first: int, end: int) -> list[tuple[int, int]]:
        parts, number = [], bisect_left(self._lasts, first)
        while first < end and number < len(self._written):
            parts.append((first, min(end, self._written[number][0])))
            first, number = self._written[number][1] + 1, number + 1
        return [(a, b) for a, b in [*parts, (first, end)] if a < b]


class _PieceWalk(_Walk):
    def __init__(self, entries: int, size: int) -> None:
        super().__init__(entries, size)
        self.pieces: set[int] = set()
        self._path = ""

    def visit(self, path: str) -> None:
        self._path = path
        self.pieces.add(hash(path))
        super().visit(path)

    def _add_data(self, offset: int, data: bytes) -> None:
        starts = range(0, len(data), _SECTOR)
        self.pieces.update(hash((self._path, offset + at, data[at : at + _SECTOR])) for at in starts)


def xattrs(path: str) -> list[tuple[str, bytes]]:
    try:
        names = os.listxattr(path, follow_symlinks=False)
    except OSError as error:
        if error.errno == errno.ENOTSUP:
            return []
        raise
    return [(name, os.getxattr(path, name, follow_symlinks=False)) for name in names]
