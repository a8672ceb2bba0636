"""What commands on the host have looked at in /data, as their system calls tell. It is their read set."""

from __future__ import annotations

import ctypes
import io
import marshal
import os
import re
import socket
import stat
import struct
from contextlib import suppress
from hashlib import blake2b

from agent import linux, places
from agent.native import system_calls as calls

_DATA = b"/data"
_WORKING_DIRECTORY = -100
_MOST_LINKS = 40
_PAGE = _PATH_BYTES = 4096
_WHOLE = 1 << 62
_VARYING = re.compile(rb"[0-9a-fA-F]*[0-9][0-9a-fA-F]*")
_READING_MEMORY = linux.libc.process_vm_readv


class Accesses:
    """Files are named by their inodes, which a tmpfs never gives out twice."""

    def __init__(self) -> None:
        self.names: set[tuple[int, bytes]] = set()  # each with its directory
        self.listed: set[int] = set()
        self.pages: set[tuple[int, int, int]] = set()  # a file, and the first and the last that were read
        self.kinds: set[bytes] = set()  # of calls, by number and by path with its digits left out
        self.unknown: set[str] = set()  # why the above is not all

    def dump(self) -> bytes:
        return marshal.dumps(vars(self))

    @classmethod
    def load(cls, dumps: bytes) -> Accesses:
        """The union of several."""
        whole, file = cls(), io.BytesIO(dumps)
        while file.tell() < len(dumps):
            for name, more in marshal.load(file).items():
                getattr(whole, name).update(more)
        return whole

    def by_path(self, paths: dict[int, list[bytes]]) -> dict[str, object]:
        """Of the inodes that have these paths."""

        def named(inode: int, *below: bytes) -> list[str]:
            return [os.path.join(path, *below).decode("latin-1") for path in paths.get(inode, ())]

        return {
            "is_whole": not self.unknown,
            "looked_up": [path for folder, name in self.names for path in named(folder, name)],
            "listed": [path for folder in self.listed for path in named(folder)],
            "pages": [(path, first, last) for file, first, last in self.pages for path in named(file)],
            "behaviour": blake2b(b"\0".join(sorted(self.kinds)), digest_size=16).hexdigest(),
        }


class Noting:
    """In the sandbox's first process, which has the same root as the commands."""

    def __init__(self) -> None:
        self.accesses = Accesses()
        self._device = os.stat(_DATA).st_dev
        self._buffer = ctypes.create_string_buffer(_PATH_BYTES)

    def call(self, thread: int, number: int, arguments: tuple[int, ...]) -> None:
        """The thread is stopped before it. A call with a bad argument reads nothing."""
        with suppress(OSError):
            if number in calls.PATHS:
                self._paths(thread, number, arguments)
            elif number in calls.ADDRESSES:
                address = self._bytes(thread, arguments[1])[: arguments[2] & 0xFFFF]
                if address[:2] == struct.pack("H", socket.AF_UNIX):
                    self._look_up(thread, _WORKING_DIRECTORY, address[2:].partition(b"\0")[0])
            elif number in calls.UNSEEN_READS:
                self.accesses.unknown.add("asynchronous reads")
            elif number in calls.ABOUT_THE_MACHINE:
                self.accesses.kinds.add(b"%d" % number)
            else:
                self._on_a_descriptor(thread, number, arguments)

    def has_executed(self, thread: int) -> None:
        """The kernel itself has read the program, and its loader."""
        with suppress(OSError), open(f"/proc/{thread}/maps", "rb") as maps:
            mapped = maps.read()
            if any(os.fsencode(f" {folder}/") in mapped for folder in ("/data", *places.outside)):
                self.accesses.unknown.add("a program in /data")

    def _paths(self, thread: int, number: int, arguments: tuple[int, ...]) -> None:
        found = None
        for folder, place in calls.PATHS[number]:
            path = self._bytes(thread, arguments[place]).partition(b"\0")[0]
            fd = _WORKING_DIRECTORY if folder is None else ctypes.c_int(arguments[folder]).value
            found = self._look_up(thread, fd, path)
            self.accesses.kinds.add(b"%d %d %s" % (number, found is not None, _VARYING.sub(b"", path)))
        if found and found.st_dev == self._device:
            if number in calls.REPLACING and stat.S_ISDIR(found.st_mode):
                self.accesses.listed.add(found.st_ino)
            elif number in calls.EXECUTING:
                self.accesses.pages.add((found.st_ino, 0, _WHOLE))

    def _on_a_descriptor(self, thread: int, number: int, arguments: tuple[int, ...]) -> None:
        place = 4 if number == calls.MAP else calls.WHOLE_READS.get(number, 0)
        fd = ctypes.c_int(arguments[place]).value
        file = os.stat(f"/proc/{thread}/fd/{fd}")
        if file.st_dev != self._device:
            return
        if number in calls.LISTINGS:
            self.accesses.listed.add(file.st_ino)
            return
        if number == calls.READ:
            with open(f"/proc/{thread}/fdinfo/{fd}", "rb", 0) as facts:
                start, length = int(facts.read(64).split()[1]), arguments[2]
        elif number == calls.READ_AT:
            start, length = arguments[3], arguments[2]
        elif number == calls.MAP:
            start, length = arguments[5], _WHOLE  # mremap can widen it
        else:
            start, length = 0, _WHOLE
            self.accesses.kinds.add(b"%d" % number)
        self.accesses.pages.add((file.st_ino, start // _PAGE, (start + length - 1) // _PAGE))

    def _look_up(self, thread: int, fd: int, path: bytes) -> os.stat_result | None:
        """Note each name on the way. It follows a last link too, whether or not the call does."""
        if not path:
            return None
        start = f"/proc/{thread}/cwd" if fd == _WORKING_DIRECTORY else f"/proc/{thread}/fd/{fd}"
        here = b"" if path.startswith(b"/") else os.readlink(os.fsencode(start)).rstrip(b"/")
        waiting, links = path.split(b"/")[::-1], 0
        found = os.stat(here or b"/")
        while waiting and links < _MOST_LINKS:
            name = waiting.pop()
            if name in (b"", b"."):
                continue
            if found.st_dev == self._device and name != b"..":
                self.accesses.names.add((found.st_ino, name))
            if here == b"/proc" and name in (b"self", b"thread-self"):
                name = b"%d" % thread
            there = here.rpartition(b"/")[0] if name == b".." else here + b"/" + name
            try:
                seen = os.lstat(there or b"/")
            except OSError as error:
                if len(there) >= _PATH_BYTES:
                    self.accesses.unknown.add(error.strerror or "")
                return None
            if not stat.S_ISLNK(seen.st_mode):
                here, found = there, seen
                continue
            target, links = os.readlink(there), links + 1
            waiting += target.split(b"/")[::-1]
            if target.startswith(b"/"):
                here, found = b"", os.stat("/")
        return found

    def _bytes(self, thread: int, address: int) -> bytes:
        """As many as can be read there, up to the length of a path."""
        first = _PAGE - address % _PAGE
        local = struct.pack("PN", ctypes.addressof(self._buffer), _PATH_BYTES)
        remote = struct.pack("PNPN", address, first, (address + first) % (1 << 64), _PATH_BYTES - first)
        one, two, zero = map(ctypes.c_ulong, (1, 2, 0))
        count = _READING_MEMORY(thread, local, one, remote, two, zero)
        if count < 0 and address:
            self.accesses.unknown.add("a path that could not be read")
        return self._buffer.raw[: max(0, count)]
