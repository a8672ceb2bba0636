"""The files that a command has changed outside the test disk. They are found in its sandbox's writable layers."""

from __future__ import annotations

import os
import socket
import stat
from collections import deque
from contextlib import suppress
from itertools import islice

from agent import paths

TYPE_CHECKING = False  # importing `typing` would slow every boot
if TYPE_CHECKING:
    from collections.abc import Iterator

_MOST_FILES = 200  # of one layer
_FILE_BYTES = 1 << 17  # a larger file is listed without its content
_REPLY_BYTES = 1 << 19  # of the contents, and again of the paths
_MOST_LAYERS = 253  # as many descriptors as one message takes
_TARGETS = b"/run/.watched"


class Outside:
    """`plants` are files that the command is to find. In their paths and contents, each character is a byte."""

    def __init__(self, root: str, plants: dict[str, str | None]) -> None:
        self._lowers = [paths.PAYLOAD, root]
        self._plants = plants
        self._receiver, self._sender = socket.socketpair()

    def keep(self, layers: dict[str, int]) -> None:
        """In the sandbox's first process. It sends the agent each place's folder, which then outlasts it."""
        socket.send_fds(self._sender, [os.fsencode("\0".join(layers) + "\0")], list(layers.values()))

    def plant(self) -> None:
        """In the same process, once it is in its new root."""
        mask = os.umask(0)  # the command may run as any user
        for number, (name, content) in enumerate(self._plants.items()):
            path = name.encode("latin-1")
            with suppress(OSError):  # the root may have a file where `run` made a folder
                os.makedirs(os.path.dirname(path), exist_ok=True)
                if content is None:
                    _watch(path, b"%s/%d" % (_TARGETS, number))
                else:
                    _write(path, content.encode("latin-1"))
        os.umask(mask)

    def changes(self) -> dict[str, object]:
        """In the agent, once the sandbox has ended."""
        self._sender.close()
        with self._receiver:
            places, fds, _, _ = socket.recv_fds(self._receiver, 1 << 16, _MOST_LAYERS)
        try:
            return _listing(dict(zip(os.fsdecode(places).split("\0"), fds)), self._lowers)  # noqa: B905
        finally:
            for fd in fds:
                os.close(fd)


def _write(path: bytes, content: bytes) -> None:
    with open(path, "wb") as file:
        file.write(content)


def _watch(path: bytes, target: bytes) -> None:
    """Put a link in a file's place, to what was there or to nothing. Whatever follows it sets its access time."""
    os.makedirs(_TARGETS, exist_ok=True)
    if os.path.isfile(path):
        with open(path, "rb") as file:
            _write(target, file.read())
        os.chmod(target, os.stat(path).st_mode)
        os.unlink(path)
    os.symlink(target, path)
    os.utime(path, (0, 0), follow_symlinks=False)


def _listing(layers: dict[str, int], lowers: list[str]) -> dict[str, object]:
    entries = []
    contents = bytearray()
    room = _REPLY_BYTES
    for place, fd in layers.items():
        top = f"/proc/self/fd/{fd}"
        for name, kind, size in islice(_changes(top, [root + place for root in lowers]), _MOST_FILES):
            path = os.fsencode(place + name).decode("latin-1")
            if (room := room - 6 * len(path) - 40) < 0:  # JSON may take six bytes for one
                break
            is_sent = kind == "file" and size <= min(_FILE_BYTES, _REPLY_BYTES - len(contents))
            entries.append([path, kind, size, is_sent])
            if is_sent:
                with open(top + name, "rb") as file:
                    contents += file.read(size)
    return {"outside": entries, "blob": bytes(contents)}


def _changes(top: str, lowers: list[str]) -> Iterator[tuple[str, str, int]]:
    """Each one's path, kind and size. Caches and scratch files come last, so that they crowd out nothing."""
    folders = deque([""])
    last = deque[str]()
    while folders or last:
        folder = (folders or last).popleft()
        with suppress(OSError):  # a path may be too long
            for name in sorted(os.listdir(top + folder)):
                path = f"{folder}/{name}"
                status = os.lstat(top + path)
                if stat.S_ISDIR(status.st_mode) and name != "__pycache__":
                    (last if "cache" in path.lower() or "/tmp" in path else folders).append(path)
                elif kind := _kind(top + path, status, [lower + path for lower in lowers]):
                    yield path, kind, status.st_size
            yield from ((f"{folder}/{name}", "removed", 0) for name in _hidden(top, folder, lowers))


def _kind(path: str, status: os.stat_result, originals: list[str]) -> str | None:
    if stat.S_ISCHR(status.st_mode) and not status.st_rdev:  # how an overlay notes a removal
        return "removed"
    if (
        stat.S_ISLNK(status.st_mode)
        and not status.st_mtime
        and os.readlink(os.fsencode(path)).startswith(_TARGETS)
    ):
        return "sought" if status.st_atime else None
    if stat.S_ISLNK(status.st_mode):
        return "link"
    if not stat.S_ISREG(status.st_mode):
        return None
    # An overlay copies a file as soon as it is opened for writing.
    original = next(filter(os.path.isfile, originals), None)
    return None if original and _are_alike(original, path) else "file"


def _are_alike(first: str, second: str) -> bool:
    with open(first, "rb") as one, open(second, "rb") as other:
        while (chunk := one.read(_FILE_BYTES)) == other.read(_FILE_BYTES):
            if not chunk:
                return True
    return False


def _hidden(top: str, folder: str, lowers: list[str]) -> list[str]:
    """The names that a folder had before it was removed and made again."""
    if "trusted.overlay.opaque" not in os.listxattr(f"{top}{folder}/"):
        return []
    old = {name for lower in lowers if os.path.isdir(lower + folder) for name in os.listdir(lower + folder)}
    return sorted(old - set(os.listdir(top + folder)))
