"""What system calls changed, and which later call synced each change, by Linux's guarantees.

A file's data is synced by a sync of the file, and its name by a sync of the directory. A call is identified
by its index in the list of calls.
"""

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from testbed.base.spans import NEVER
from testbed.syscalls.strace import OPENS, Syscall

What = Literal["write", "truncate", "attributes", "create", "rename", "unlink"]

_WRITES = {"write": None, "writev": None, "pwrite64": 3, "pwritev": 3, "pwritev2": 3}  # where the offset is
_COPIES = {"sendfile": 0, "copy_file_range": 2, "splice": 2}  # where the descriptor is
_SHARED = ("MAP_SHARED", "MAP_SHARED_VALIDATE")


@dataclass(frozen=True)
class Entry:
    """One name in a listing of /data."""

    kind: str  # as `find` prints it: f, d, l, ...
    inode: int
    size: int


@dataclass(eq=False)
class File:
    """A file or directory, followed through its renames, with the calls that synced it."""

    names: list[tuple[int, str | None]]  # (first call, name); the name is None once it is unlinked
    size: int = 0
    inode: int | None = None  # known for a file that setup left
    is_folder: bool = False
    mapped: int = NEVER  # from this call on, it can be changed through mmap, with no call
    syncs: list[int] = field(default_factory=list)
    hints: list[int] = field(default_factory=list)  # calls that start write-back, but guarantee nothing
    renames: list["Change"] = field(default_factory=list)
    waiting: list["Change"] = field(default_factory=list)  # what the next sync of this file will sync

    def name(self, calls: int) -> str | None:
        """Return its name after this many calls."""
        return next((name for since, name in reversed(self.names) if since < calls), None)


@dataclass(eq=False)
class Change:
    """One change that a call made to a file's data, attributes or name, and the call that synced it."""

    index: int
    what: What
    file: File
    path: str
    size: int  # the file's size afterwards
    old_path: str | None = None  # of a rename
    replaces: bool = False  # it overwrites or truncates existing bytes, or reuses a name
    old_size: int = 0  # of a truncate
    direct: bool = False
    span: range | None = None  # the bytes that a write covers, where they are known
    synced: int = NEVER

    @property
    def is_name(self) -> bool:
        return self.what in ("create", "rename", "unlink")


@dataclass
class _OpenFile:
    """An open file description: its flags and its offset."""

    appends: bool = False
    syncs: bool = False
    direct: bool = False
    offset: int = 0


class Changes:
    """All the changes that a list of calls made to /data, given its listing before them."""

    def __init__(self, before: Mapping[str, Entry], calls: Sequence[Syscall]) -> None:
        self.before, self.calls = before, calls
        self.all: list[Change] = []
        self.syncs: list[int] = []  # the calls that synced some change
        self.blind = NEVER  # from this call on the program has asynchronous I/O, which no call shows
        self.mapped: list[File] = []
        self._files = {
            path: File([(-1, path)], entry.size, entry.inode, entry.kind == "d")
            for path, entry in before.items()
        }
        self._used = set(before)
        self._waiting: set[File] = set()
        self._opened: dict[tuple[File, int | None], _OpenFile] = {}
        self._maps: list[tuple[range, File]] = []
        for self._index, call in enumerate(calls):
            if call.result >= 0:
                self._follow(call)

    def pending(self, calls: int) -> list[Change]:
        """Return the changes that the first `calls` calls made and did not sync."""
        return [change for change in self.all if change.index < calls <= change.synced]

    def _follow(self, call: Syscall) -> None:
        name, path = call.name, call.path
        if name == "sync" or (name == "syncfs" and path):
            self._sync(*self._waiting)
        elif name in ("io_setup", "io_uring_setup"):
            self.blind = min(self.blind, self._index)
        elif name == "msync":
            self._msync(call)
        elif name.startswith("rename") and len(call.paths) == 2:
            self._rename(path, call.paths[1], call.has("RENAME_EXCHANGE"))
        elif name in ("link", "linkat") and len(call.paths) == 2 and call.paths[1]:
            self._link(path, call.paths[1])
        elif name in _COPIES and len(call.paths) == 2 and (target := call.paths[_COPIES[name] > 0]):
            self._write(call, target, call.number(_COPIES[name]), call.number(3) if _COPIES[name] else -1)
        elif path and name not in _COPIES:
            self._follow_path_call(call, path)

    def _follow_path_call(self, call: Syscall, path: str) -> None:
        name = call.name
        if name in OPENS:
            self._open(call, path)
        elif name in _WRITES:
            at = _WRITES[name]
            self._write(call, path, call.number(0), call.number(at) if at else -1)
        elif name == "lseek":
            self._description(self._file(path), call.number(0)).offset = call.result
        elif name in ("fsync", "fdatasync"):
            self._sync(self._file(path), attributes=name == "fsync")
        elif name == "sync_file_range":
            self._file(path).hints.append(self._index)
        elif name in ("truncate", "ftruncate"):
            self._truncate(path, call.number(1))
        elif name == "fallocate" or (name == "ioctl" and call.has("FICLONE", "FICLONERANGE")):
            self._fill(call, path)
        elif name == "mmap" and call.has("PROT_WRITE") and call.has(*_SHARED):
            self._map(call, self._file(path))
        elif name.startswith(("mkdir", "mknod", "symlink")):
            self._create(path, File([], is_folder=name.startswith("mkdir")))
        elif name.startswith(("unlink", "rmdir")):
            self._unlink(path)
        elif any(word in name for word in ("chmod", "chown", "xattr", "utime")):
            self._add("attributes", self._file(path), path)

    def _file(self, path: str) -> File:
        if path not in self._files:  # reached in a way that is not tracked, such as by a symbolic link
            self._files[path] = File([(-1, path)])
        return self._files[path]

    def _add(self, what: What, file: File, path: str, replaces: bool = False) -> Change:
        change = Change(self._index, what, file, path, file.size, replaces=replaces)
        owner = self._file(posixpath.dirname(path) or ".") if change.is_name else file
        owner.waiting.append(change)
        self._waiting.add(owner)
        self.all.append(change)
        return change

    def _sync(self, *files: File, attributes: bool = True) -> None:
        for file in files:
            file.syncs.append(self._index)
            done = [change for change in file.waiting if attributes or change.what != "attributes"]
            file.waiting = [] if attributes else [c for c in file.waiting if c.what == "attributes"]
            for change in done:
                change.synced = self._index
            if done or file.mapped < self._index:
                self.syncs.append(self._index)
            if not file.waiting:
                self._waiting.discard(file)

    def _open(self, call: Syscall, path: str) -> None:
        creat = call.name == "creat"
        if path not in self._files and (creat or call.has("O_CREAT")):
            self._create(path, File([]))
        elif (creat or call.has("O_TRUNC")) and self._file(path).size:
            self._truncate(path, 0)
        if creat or call.has("O_WRONLY", "O_RDWR"):
            opened = _OpenFile(call.has("O_APPEND"), call.has("O_SYNC", "O_DSYNC"), call.has("O_DIRECT"))
            self._opened[self._file(path), call.result] = self._opened[self._file(path), None] = opened

    def _description(self, file: File, descriptor: int) -> _OpenFile:
        """Look up a descriptor. One that no open returned is taken for a duplicate of the last opened."""
        return self._opened.get((file, descriptor)) or self._opened.setdefault((file, None), _OpenFile())

    def _write(self, call: Syscall, path: str, descriptor: int, offset: int) -> None:
        if not call.result:
            return
        file = self._file(path)
        opened = self._description(file, descriptor)
        start = file.size if opened.appends else opened.offset if offset < 0 else offset
        start = start if call.offset is None else call.offset
        opened.offset = start + call.result if offset < 0 else opened.offset
        replaces, file.size = start < file.size, max(file.size, start + call.result)
        change = self._add("write", file, path, replaces)
        change.direct, change.span = opened.direct, range(start, start + call.result)
        if opened.syncs or call.has("RWF_SYNC", "RWF_DSYNC"):
            file.waiting.pop().synced = self._index
            file.syncs.append(self._index)
            self.syncs.append(self._index)

    def _truncate(self, path: str, size: int) -> None:
        file = self._file(path)
        if size != file.size:
            old_size, file.size = file.size, size
            self._add("truncate", file, path, size < old_size).old_size = old_size

    def _fill(self, call: Syscall, path: str) -> None:
        """Follow fallocate or a clone. A clone, hole or zeroed range counts as an overwrite.

        A clone's size is not known, so the file's size stays as it was.
        """
        file, allocates = self._file(path), call.name == "fallocate" and call.number(1) == 0
        if allocates:
            self._truncate(path, max(file.size, call.number(2) + call.number(3)))
        else:
            self._add("write", file, path, replaces=True)

    def _map(self, call: Syscall, file: File) -> None:
        if file.mapped == NEVER:
            file.mapped = self._index
            self.mapped.append(file)
        self._maps.append((range(call.result, call.result + call.number(1)), file))

    def _msync(self, call: Syscall) -> None:
        address = call.number(0)
        if file := next((file for span, file in reversed(self._maps) if address in span), None):
            if call.has("MS_SYNC"):
                self._sync(file, attributes=False)
            else:
                file.hints.append(self._index)

    def _create(self, path: str, file: File) -> None:
        self._add("create", file, path, path in self._used)
        self._name(file, path)

    def _link(self, old: str | None, new: str) -> None:
        self._create(new, self._file(old) if old else File([]))

    def _unlink(self, path: str) -> None:
        file = self._file(path)
        self._add("unlink", file, path)
        self._forget(path)

    def _rename(self, old: str | None, new: str | None, exchange: bool) -> None:
        if not old or not new or old == new:
            return
        moves = [(old, new), (new, old)] if exchange else [(old, new)]
        moved = [(self._file(source), source, target) for source, target in moves]
        inside = [
            (file, path, target + path[len(source) :])
            for folder, source, target in moved
            if folder.is_folder
            for path, file in self._files.items()
            if path.startswith(source + "/")
        ]
        for file, source, target in moved:
            if not exchange and posixpath.dirname(source) != posixpath.dirname(target):
                self._add("unlink", file, source).old_path = source
            file.renames.append(self._add("rename", file, target, target in self._used))
            file.renames[-1].old_path = source
        for path in [new, *(source for _, source, _ in moved + inside)]:
            self._forget(path)
        for file, _, target in moved + inside:
            self._name(file, target)

    def _name(self, file: File, path: str) -> None:
        self._files[path] = file
        self._used.add(path)
        file.names.append((self._index, path))

    def _forget(self, path: str) -> None:
        """Remove a name. A file with several links is known by the newest, so only that one unnames it."""
        if (file := self._files.pop(path, None)) and file.names[-1][1] == path:
            file.names.append((self._index, None))
