"""Listing, reading and changing files for the host. In a path, each character stands for the byte with its number."""

from __future__ import annotations

import errno
import os
import stat

from agent.tree import xattrs

TYPE_CHECKING = False  # importing `typing` would slow every boot
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

_DAMAGE = (errno.EIO, errno.EUCLEAN, errno.EBADMSG, errno.ESTALE, errno.ENOENT)


def listing(root: str) -> Iterator[dict[str, object]]:
    """Every name under the root, each directory before what it holds. The root's own path is empty."""
    waiting = [b""]
    while waiting:
        path = waiting.pop()
        entry: dict[str, object] = {"path": path.decode("latin-1")}
        try:
            s = os.lstat(whole := os.path.join(os.fsencode(root), path))
            entry |= {"inode": s.st_ino, "mode": s.st_mode, "size": s.st_size, "owner": [s.st_uid, s.st_gid]}
            entry |= {"device": s.st_rdev, "links": s.st_nlink, "changed_ns": s.st_ctime_ns}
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
            fd = os.open(_under(root, path), os.O_RDONLY | os.O_NOATIME | os.O_NONBLOCK)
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
        path = _under(root, name)
        if verb in ("write", "setxattr"):
            stored, rest = rest[: words[1]], rest[words[1] :]
        if verb == "write":
            with open(path, "r+b") as file:
                file.seek(words[0])
                file.write(stored)
        elif verb == "setxattr":
            os.setxattr(path, words[0].encode("latin-1"), stored, follow_symlinks=False)
        elif verb == "removexattr":
            os.removexattr(path, words[0].encode("latin-1"), follow_symlinks=False)
        elif verb == "rename":
            os.rename(path, _under(root, words[0]))
        elif verb == "link":
            os.link(path, _under(root, words[0]), follow_symlinks=False)
        elif verb == "symlink":
            os.symlink(words[0].encode("latin-1"), path)
        else:
            getattr(os, verb)(path, *words)


def inodes(root: str, paths: list[str]) -> list[int]:
    return [os.lstat(_under(root, path)).st_ino for path in paths]


def _under(root: str, path: str) -> bytes:
    return os.fsencode(root) + b"/" + path.encode("latin-1")
