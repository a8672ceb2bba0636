"""Listing, reading and changing files for the host. In a path, each character stands for the byte with its number."""

from __future__ import annotations

import ctypes
import errno
import os
import stat
from contextlib import suppress
from itertools import islice

from agent import linux, places
from agent.tree import xattrs

TYPE_CHECKING = False  # importing `typing` would slow every boot
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

_MOST_REVERSED = 5000
_MILLISECOND = 10**6
_PUNCH_HOLE = 3  # and keep the size
_DAMAGE = (errno.EIO, errno.EUCLEAN, errno.EBADMSG, errno.ESTALE, errno.ENOENT)


def listing(root: str) -> Iterator[dict[str, object]]:
    """Every name under the root, each directory before what it holds. The root's own path is empty."""
    waiting = [b""]
    while waiting:
        path = waiting.pop()
        entry: dict[str, object] = {"path": path.decode("latin-1")}
        try:
            s = os.lstat(whole := os.path.join(os.fsencode(root), path))
            entry["inode"] = places.inode(os.fsdecode(whole), s)
            entry |= {"mode": s.st_mode, "size": s.st_size, "owner": [s.st_uid, s.st_gid]}
            entry |= {"device": s.st_rdev, "links": s.st_nlink}
            entry |= {"changed_ns": s.st_ctime_ns, "modified_ns": s.st_mtime_ns}
            if named := xattrs(os.fsdecode(whole)):
                entry["xattrs"] = {os.fsencode(n).decode("latin-1"): v.decode("latin-1") for n, v in named}
            if stat.S_ISLNK(s.st_mode):
                entry["target"] = os.readlink(whole).decode("latin-1")
            elif stat.S_ISDIR(s.st_mode):
                waiting += (os.path.join(path, name) for name in os.listdir(whole))
        except OSError as error:
            if error.errno not in _DAMAGE:
                raise
            entry["error"] = error.strerror
        yield entry


def read(root: str, ranges: list[tuple[str, int, int]]) -> tuple[list[int], bytes]:
    """Each range is a path, an offset and a length. Returns how many bytes each gave, or -1; and all those bytes."""
    lengths, parts = [], []
    for path, offset, length in ranges:
        try:
            fd = os.open(under(root, path), os.O_RDONLY | os.O_NOATIME | os.O_NONBLOCK)
            try:
                parts.append(os.pread(fd, length, offset))
            finally:
                os.close(fd)
            lengths.append(len(parts[-1]))
        except OSError:
            lengths.append(-1)
    return lengths, b"".join(parts)


def change(root: str, steps: list[list[Any]], data: bytes) -> None:
    """Take the steps of testbed/syscalls/patch.py. Those that store bytes take them from `data`, in turn."""
    rest = memoryview(data)
    for verb, name, *words in steps:
        path = under(root, name)
        if verb in ("write", "setxattr"):
            stored, rest = rest[: words[1]], rest[words[1] :]
        if verb == "write":
            with open(path, "r+b") as file:
                file.seek(words[0])
                file.write(stored)
        elif verb == "discard":  # where the filesystem can
            with open(path, "r+b") as file:
                linux.libc.fallocate(file.fileno(), _PUNCH_HOLE, *map(ctypes.c_int64, words))
        elif verb == "setxattr":
            os.setxattr(path, words[0].encode("latin-1"), stored, follow_symlinks=False)
        elif verb == "removexattr":
            os.removexattr(path, words[0].encode("latin-1"), follow_symlinks=False)
        elif verb == "utime":
            os.utime(path, ns=(words[0], words[1]), follow_symlinks=False)
        elif verb == "rename":
            _move(path, under(root, words[0]))
        elif verb == "link":
            os.link(path, under(root, words[0]), follow_symlinks=False)
        elif verb == "symlink":
            os.symlink(words[0].encode("latin-1"), path)
        else:
            getattr(os, verb)(path, *words)


def _move(source: bytes, target: bytes) -> None:
    try:
        os.rename(source, target)
    except OSError as error:  # an overlay cannot rename a directory of its lower layer
        words = [b"mv", b"-T", source, target]
        if error.errno != errno.EXDEV or os.waitpid(os.posix_spawnp("mv", words, os.environ), 0)[1]:
            raise


def reverse_times(root: str) -> None:
    """The times stay within the same range, or just before it, so that no file grows much older."""
    names = (os.path.join(folder, name) for folder, *lists in os.walk(root) for one in lists for name in one)
    found = []
    for path in islice(names, _MOST_REVERSED):
        with suppress(OSError):
            status = os.lstat(path)
            found.append((status.st_mtime_ns, path, status.st_atime_ns))
    found.sort()
    for rank, (_, path, accessed) in enumerate(found):
        with suppress(OSError):
            modified = found[-1 - rank][0] - (1000 + rank) * _MILLISECOND
            os.utime(path, ns=(accessed, modified), follow_symlinks=False)


def under(root: str, path: str) -> bytes:
    return os.fsencode(root) + b"/" + path.encode("latin-1")
