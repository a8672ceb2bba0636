"""A digest of all that a program can see of a tree, except access times."""

from __future__ import annotations

import errno
import os
import stat
from hashlib import blake2b

_SECTOR = 512


class _TooLarge(Exception):
    pass


def digest(root: str, most_entries: int, most_bytes: int) -> tuple[str, str] | None:
    """The digests of the files' times, and of all else. None if the tree is too large, or cannot be read."""
    walk = _Walk(most_entries, most_bytes)
    try:
        walk.visit(root)
    except (OSError, _TooLarge, RecursionError):
        return None
    return walk.times.hexdigest(), walk.hash.hexdigest()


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
        self.times, self.hash = blake2b(digest_size=20), blake2b(digest_size=20)
        self._entries, self._size = entries, size

    def visit(self, path: str) -> None:
        s = os.lstat(path)
        self._entries -= 1
        self._size -= s.st_size if stat.S_ISREG(s.st_mode) else 0
        if self._entries < 0 or self._size < 0:
            raise _TooLarge
        self.times.update(b"%d %d," % (s.st_mtime_ns, s.st_ctime_ns))
        self._add(path, s[:7], s.st_blocks, s.st_blksize, s.st_rdev, xattrs(path))
        if stat.S_ISLNK(s.st_mode):
            self._add(os.readlink(path))
        elif stat.S_ISREG(s.st_mode) or stat.S_ISDIR(s.st_mode):
            fd = os.open(path, os.O_RDONLY | os.O_NOATIME)
            try:
                names = os.listdir(fd) if stat.S_ISDIR(s.st_mode) else []
                if stat.S_ISREG(s.st_mode):
                    self._contents(fd, s.st_size)
            finally:
                os.close(fd)
            for name in names:
                self.visit(f"{path}/{name}")

    def _contents(self, fd: int, size: int) -> None:
        offset = 0
        while offset < size:
            try:
                offset = os.lseek(fd, offset, os.SEEK_DATA)
            except OSError as error:
                if error.errno == errno.ENXIO:
                    return
                raise
            end = os.lseek(fd, offset, os.SEEK_HOLE)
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
