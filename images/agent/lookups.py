"""Which names on the test disk a command has looked up, and which directories it has listed.

The disk has just been mounted, so the kernel's cache of names holds only what was looked up since. fanotify tells of
the names that have left that cache again, by a removal or a rename. Where either cannot tell, a name counts.
"""

from __future__ import annotations

import ctypes
import errno
import os
import struct
from contextlib import suppress

from agent import linux

TYPE_CHECKING = False  # importing `typing` would slow every boot
if TYPE_CHECKING:
    Names = dict[bytes, "Names"]

_OPENAT2 = 437
_ONLY_IF_CACHED = struct.pack("3Q", os.O_PATH | os.O_NOFOLLOW | os.O_CLOEXEC, 0, 0x20)  # from Linux 5.12
_NONBLOCK_UNLIMITED_WITH_NAMES = 0x1 | 0x2 | 0x10 | 0xC00
_ADD_FILESYSTEM = 0x1 | 0x100
_ACCESS_MOVE_CREATE_DELETE = 0x1 | 0xC0 | 0x100 | 0x200 | 0x40000000  # the last bit includes directories
_HANDLE_AT = 12  # in an event's record of information
_EMPTY_PATH = 0x1000
_NO_SUCH_NAME = b".testbed-no-such-name"


class Lookups:
    """Watches one mount of the volumes at a time."""

    def __init__(self) -> None:
        self._events = linux.libc.fanotify_init(_NONBLOCK_UNLIMITED_WITH_NAMES, os.O_RDONLY)
        self._evictions: list[str] | None = None
        self._roots: list[bytes] = []

    def begin(self, roots: list[str]) -> None:
        self._touched()
        mask = ctypes.c_uint64(_ACCESS_MOVE_CREATE_DELETE)
        self._roots = list(map(os.fsencode, roots))
        marks = (
            linux.libc.fanotify_mark(self._events, _ADD_FILESYSTEM, mask, -100, one) for one in self._roots
        )
        self._evictions = None if any(marks) else _evictions()
        for root in self._roots:
            os.path.lexists(root + b"/" + _NO_SUCH_NAME)

    def end(self, root: str, paths: list[str]) -> dict[str, object]:
        """Of these paths, and of the directories on their way. The reply is empty if nothing is known."""
        names: Names = {}
        for path in paths:
            level = names
            for name in path.encode("latin-1").split(b"/"):
                level = level.setdefault(name, {})
        walk, fd = _Walk(self._touched()), os.open(root, os.O_PATH)
        try:
            absent = (one + b"/" + _NO_SUCH_NAME for one in self._roots)
            if any(
                _open_if_cached(fd, path) != -errno.ENOENT for path in absent
            ):  # a remount empties the cache
                return {}
            walk.visit(fd, b"", names)
        except (OSError, RecursionError):
            return {}
        finally:
            os.close(fd)
        return {"looked_up": walk.looked_up, "listed": walk.listed} if self._evictions == _evictions() else {}

    def _touched(self) -> dict[bytes, set[bytes]]:
        """By the handle of their directory: the names that had an event. A listing has the name ".".

        Two volumes may have the same handle. Then more names count than need to.
        """
        touched: dict[bytes, set[bytes]] = {}
        with suppress(OSError):
            while events := os.read(self._events, 1 << 16):
                at = 0
                while at < len(events):
                    length, header = struct.unpack_from("I2xH", events, at)
                    record = events[at + header + _HANDLE_AT : at + length]
                    at += length
                    if not record:  # events were lost
                        self._evictions = None
                        continue
                    end = 8 + struct.unpack_from("I", record)[0]
                    touched.setdefault(record[8:end], set()).add(record[end:].split(b"\0")[0])
        return touched


class _Walk:
    def __init__(self, touched: dict[bytes, set[bytes]]) -> None:
        self.looked_up: list[str] = []
        self.listed: list[str] = []
        self._touched = touched

    def visit(self, folder: int, prefix: bytes, names: Names) -> None:
        touched = self._touched.get(_handle(folder), set())
        if b"." in touched:
            self.listed.append(prefix[:-1].decode("latin-1"))
        with suppress(FileNotFoundError):
            os.stat(_NO_SUCH_NAME, dir_fd=folder)
        remembers_absence = _open_if_cached(folder, _NO_SUCH_NAME) == -errno.ENOENT
        for name, below in names.items():
            if name in touched or not remembers_absence:
                self._count_all(prefix + name, below)
            elif (fd := _open_if_cached(folder, name)) != -errno.EAGAIN:
                self._visit_name(fd, prefix + name, below)

    def _visit_name(self, fd: int, path: bytes, below: Names) -> None:
        if fd < 0:
            self._count_all(path, below)
            return
        try:
            self.looked_up.append(path.decode("latin-1"))
            if below:
                self.visit(fd, path + b"/", below)
        finally:
            os.close(fd)

    def _count_all(self, path: bytes, below: Names) -> None:
        self.looked_up.append(path.decode("latin-1"))
        self.listed += self.looked_up[-1:] if below else []
        for name, further in below.items():
            self._count_all(path + b"/" + name, further)


def _open_if_cached(folder: int, name: bytes) -> int:
    """A descriptor, or minus the error's number. That is EAGAIN for a name that has not been looked up."""
    fd: int = linux.libc.syscall(
        _OPENAT2, folder, name, _ONLY_IF_CACHED, ctypes.c_size_t(len(_ONLY_IF_CACHED))
    )
    return fd if fd >= 0 else -ctypes.get_errno()


def _handle(fd: int) -> bytes:
    handle = ctypes.create_string_buffer(struct.pack("I", 128), 136)
    linux.checked(
        linux.libc.name_to_handle_at(fd, b"", handle, ctypes.byref(ctypes.c_int()), _EMPTY_PATH), ""
    )
    return handle.raw[8 : 8 + struct.unpack_from("I", handle.raw)[0]]


def _evictions() -> list[str]:
    lines = linux.read("/proc/vmstat").split("\n")
    return [line for line in lines if line.startswith(("slabs_scanned", "drop_slab"))]
