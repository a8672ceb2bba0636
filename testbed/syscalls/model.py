"""What the calls of one execution did to the files in /data. It follows inodes, and not paths.

The supervisor has resolved each descriptor and each path to an inode and an offset. So duplicated and inherited
descriptors, threads, working directories and symbolic links need no rules here.
"""

import posixpath
import stat
import struct
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from testbed.base import limits
from testbed.base.spans import NEVER, Span
from testbed.syscalls import flags
from testbed.syscalls.content import PAGE
from testbed.syscalls.coverage import Coverage
from testbed.syscalls.effects import Attributes, Effect, Entry, Naming, Resize, Write, Zeroing
from testbed.syscalls.record import File, MappedPart, Record, RecordedCall, inside
from testbed.syscalls.tree import Node, Tree

_NO_NAME = "a file with no name"
_MAX_MOVED_BYTES = 32 * limits.MiB  # by a clone, or by a range that is collapsed or inserted
_MAX_ALL_MOVED_BYTES = 256 * limits.MiB
_WRITES = ("write", "pwrite64", "writev", "pwritev", "pwritev2", "sendfile", "copy_file_range", "splice")
# Linux does not store an ACL that is empty, or that says no more than the mode does. `cp -p` and `sed -i` set one.
_PLAIN_ACL_BYTES = {"system.posix_acl_access": 28, "system.posix_acl_default": 4}


@dataclass(frozen=True)
class Mapping:
    """A shared mapping of a file that is open for writing. Stores to it make no call of their own."""

    call: RecordedCall
    node: int
    is_writable: bool  # if not, `mprotect` can still make it so


@dataclass(frozen=True)
class Sync:
    """A call that syncs, or that only starts write-back."""

    call: RecordedCall
    node: int | None  # None for a whole filesystem
    part: Span | None = None  # the bytes, if not all

    @property
    def volume(self) -> int | None:
        """For a whole filesystem: which one. None stands for all."""
        return self.call.call.volume

    @property
    def covers_attributes(self) -> bool:
        call = self.call.call
        is_full_write = (call.flags or 0) & flags.O_SYNC == flags.O_SYNC or (
            call.name == "pwritev2" and bool(call.arguments[5] & flags.RWF_SYNC)
        )
        return call.name == "fsync" or is_full_write


class _NotFollowed(Exception):
    """What a call did to the files cannot be known."""


class CallModel:
    """The effects of a record's calls on the tree `base`, in order, each with the sync that covers it."""

    def __init__(self, base: Tree, record: Record) -> None:
        self.record = record
        self.base = base.copy()  # it also has each later node as it was made, with no name
        self.effects: list[Effect] = []
        self.by_node: dict[int, list[Effect]] = defaultdict(list)
        self.by_entry: dict[tuple[int, str], list[Naming]] = defaultdict(list)
        self.syncs: list[Sync] = []
        self.nodes_of: dict[RecordedCall, list[int]] = defaultdict(
            list
        )  # that each call names, as it was followed
        self._following: RecordedCall | None = None
        self.mappings: list[Mapping] = []
        self._unfollowed: set[int] = set()  # the nodes with stores that the record lacks
        self.copied_from: set[int] = set()  # the nodes whose bytes some effect took
        # Where a range was collapsed or inserted. If a crash loses that, a later write can show at another offset.
        self.shifted: dict[int, RecordedCall] = {}
        self.blind: RecordedCall | None = None  # the first call after which files may change unseen
        self._stored_bytes = self._moved_bytes = 0
        self.final, self._coverage = base.copy(), Coverage()
        # Only what this execution has shown: FAT numbers anew at each mount.
        self._by_inode: dict[int, int] = {}
        for one in record.calls.values():
            self.follow(one)

    def follow(self, one: RecordedCall) -> None:
        """Add the next call."""
        self._following = one
        try:
            self._follow(one)
        except _NotFollowed:
            self.blind = self.blind or one

    @property
    def unseen_mappings(self) -> list[Mapping]:
        """The writable ones whose stores are not all in the record."""
        return [one for one in self.mappings if one.is_writable and one.node in self._unfollowed]

    @property
    def unfollowed_call(self) -> RecordedCall | None:
        """`blind`, unless the end cut that call short. One on an io_uring may wait for ever, while others work."""
        blind = self.blind
        return blind if blind and (blind.returned or blind.call.name == "io_uring_enter") else None

    def is_mapped(self, node: int) -> bool:
        """If so, it may have held bytes for a while that the record does not have."""
        return any(one.node == node for one in self.mappings)

    def count(self, cut: int) -> int:
        """How many effects had begun at a crash point."""
        return bisect_left(self.effects, cut, key=lambda effect: effect.call.call.cut)

    def tree(self, effects: Iterable[Effect]) -> Tree:
        tree = self.base.copy()
        for effect in effects:
            effect.apply(tree)
        return tree

    def after(self, count: int) -> Tree:
        """The tree that a program sees after so many effects."""
        return self.tree(self.effects[:count])

    def _follow(self, one: RecordedCall) -> None:
        call, name = one.call, one.call.name
        if one.has_failed:
            return
        if name == "mmap":
            self._map(one)
        elif call.is_store:
            self._store_to_mapping(one)
        elif call.is_close:
            self._close(one)
        elif call.effect == "unseen" or (call.effect != "none" and not one.returned):
            raise _NotFollowed
        elif name in flags.OPENS:
            self._open(one)
        elif name in _WRITES:
            self._write(one)
        elif call.effect == "none":
            self._sync(one)
        elif name in ("truncate", "ftruncate"):
            self._resize(one, call.arguments[1])
        elif name == "fallocate":
            self._allocate(one, *call.arguments[1:4])
        elif name == "ioctl":
            self._control(one)
        elif name.startswith(("mkdir", "mknod", "symlink", "bind")):
            self._create(one)
        elif name.startswith(("link", "rename", "unlink", "rmdir")):
            self._change_names(one)
        else:
            self._set_attributes(one)

    def _node(self, file: File | None) -> int:
        if not file or not file.mode:
            raise _NotFollowed
        if (number := self._by_inode.get(file.inode)) is None and (path := inside(file.path)) is not None:
            number = self.final.find(path)
        if number is None or stat.S_IFMT(self.final.nodes[number].mode) != stat.S_IFMT(file.mode):
            raise _NotFollowed
        self._by_inode[file.inode] = number
        if self._following and number not in self.nodes_of[self._following]:
            self.nodes_of[self._following].append(number)
        return number

    def _entry(self, file: File | None, node: int | None) -> Entry:
        folder, name = posixpath.split(_path(file))
        if not name or (number := self.final.find(folder)) is None:
            raise _NotFollowed
        return Entry(number, name, node)

    def _add(self, effect: Effect) -> None:
        if isinstance(effect, Write | Resize):
            self._admit(effect)
        effect.number, effect.volume = len(self.effects), self.final.nodes[effect.node].volume
        self.effects.append(effect)
        self.by_node[effect.node].append(effect)
        if isinstance(effect, Naming):
            for entry in effect.entries:
                self.by_entry[entry.folder, entry.name].append(effect)
        self._coverage.add(effect)
        effect.apply(self.final)

    def _admit(self, effect: Write | Resize) -> None:
        """One call can clone or zero terabytes of a sparse file, and each of those pages would take memory here."""
        node = self.final.nodes[effect.node]
        start, length = (effect.offset, effect.length) if isinstance(effect, Write) else (0, effect.size)
        if isinstance(effect, Zeroing):
            cost = max(0, min(length, node.content.unread - start))
        else:
            cost = length if isinstance(effect, Write) else 0
        is_possible = node.is_file and 0 <= start <= start + length < NEVER
        if not is_possible or self._stored_bytes + cost > limits.TRACE_BYTES:
            raise _NotFollowed
        self._stored_bytes += cost

    def _map(self, one: RecordedCall) -> None:
        mapping = Mapping(one, self._node(one.call.file), bool(one.call.arguments[2] & flags.PROT_WRITE))
        self.mappings.append(mapping)
        if mapping.is_writable and not (one.returned and one.returned.follows_stores):
            self._unfollowed.add(mapping.node)

    def _store_to_mapping(self, one: RecordedCall) -> None:
        """The supervisor only compares the file with a copy, so this may be what a write has put there."""
        node, offset = self._node(one.call.file), one.call.offset or 0
        content = self.final.nodes[node].content
        data = one.data[: max(0, content.size - offset)]
        if one.call.effect == "unseen":
            self._unfollowed.add(node)
        elif content.read(offset, len(data)) != data:
            self._store(one, offset, len(data), data)

    def _close(self, one: RecordedCall) -> None:
        """It changes nothing. Its path may be out of date, so only the inode counts."""
        if one.call.file and (node := self._by_inode.get(one.call.file.inode)) is not None:
            self.nodes_of[one].append(node)

    def _open(self, one: RecordedCall) -> None:
        if one.call.effect == "metadata":
            self._create(one)
        elif one.call.effect == "contents":
            self._resize(one, 0)
        elif one.returned and one.returned.file:
            self._node(one.returned.file)  # the file may lose its name before the next call on it

    def _create(self, one: RecordedCall) -> None:
        if not one.returned or not (made := one.returned.file):
            raise _NotFollowed
        number, call = len(self.final.nodes), one.call
        node = Node(made.mode, made.inode, made.owner, target=call.text)
        if stat.S_ISCHR(made.mode) or stat.S_ISBLK(made.mode):
            node.device = call.arguments[2 if call.name == "mknod" else 3] & 0xFFFFFFFF
        self.base.nodes[number] = self.final.nodes[number] = node
        self._by_inode[made.inode] = number
        if (call.flags or 0) & flags.O_TMPFILE != flags.O_TMPFILE:
            # Another thread may have removed the name by the time the call has returned.
            named = made if made.path else call.file
            self._add_naming(Naming(one, number, _path(named), "create", (self._entry(named, number),)))

    def _change_names(self, one: RecordedCall) -> None:
        if not one.call.files:
            raise _NotFollowed
        call, old, new = one.call, one.call.files[0], one.call.files[-1]
        node, options = self._node(old), call.arguments[4] if call.name == "renameat2" else 0
        replaced = self._node(new) if new and new.mode else None
        if call.name.startswith("link"):
            # A file that was made with O_TMPFILE is known to its reader by the name that it gets.
            for effect in (effect for effect in self.by_node[node] if effect.path == _NO_NAME):
                effect.path = _path(new)
            self._add_naming(Naming(one, node, _path(new), "link", (self._entry(new, node),)))
        elif not call.name.startswith("rename"):
            self._add_naming(Naming(one, node, _path(old), "unlink", (self._entry(old, None),)))
        elif options & flags.RENAME_WHITEOUT:
            raise _NotFollowed
        elif replaced != node:  # between two names of one file, a rename does nothing
            left = self._entry(old, replaced if options & flags.RENAME_EXCHANGE else None)
            self._add_naming(
                Naming(one, node, _path(new), "rename", (left, self._entry(new, node)), _path(old))
            )

    def _write(self, one: RecordedCall) -> None:
        if one.call.offset is None or not one.returned:
            raise _NotFollowed
        offset, length = one.call.offset, one.returned.result
        self._store(one, offset, length, one.data if len(one.data) == length else None)
        if one.call.name == "copy_file_range" and all(one.call.files):
            self._node(one.call.files[0])  # a replay needs the source
        if one.call.syncs and length:
            # Linux syncs the range of this write, and not what other descriptors have written elsewhere.
            self._cover(Sync(one, self._node(one.call.file), (offset, offset + length - 1)))

    def _store(self, one: RecordedCall, offset: int, length: int, data: bytes | None) -> None:
        node = self._node(one.call.file)
        if length > 0:
            self._add(Write(one, node, _name(one), offset, length, data, self.final.nodes[node].content.size))

    def _resize(self, one: RecordedCall, size: int) -> None:
        node = self._node(one.call.file)
        if size != (old_size := self.final.nodes[node].content.size):
            self._add(Resize(one, node, _name(one), size, old_size))

    def _allocate(self, one: RecordedCall, mode: int, offset: int, length: int) -> None:
        node = self._node(one.call.file)
        size = self.final.nodes[node].content.size
        if mode & (flags.FALLOC_COLLAPSE_RANGE | flags.FALLOC_INSERT_RANGE):
            self.shifted.setdefault(node, one)
        if mode & flags.FALLOC_COLLAPSE_RANGE:
            self._store(one, offset, size - offset - length, self._copy(node, offset + length, size))
            self._resize(one, size - length)
        elif mode & flags.FALLOC_INSERT_RANGE:
            self._store(one, offset + length, size - offset, self._copy(node, offset, size))
        elif not mode & flags.FALLOC_KEEP_SIZE:
            self._resize(one, max(size, offset + length))
        if mode & flags.FALLOC_ZEROES and offset < size:
            zeroed = length if mode & flags.FALLOC_INSERT_RANGE else min(length, size - offset)
            self._add(Zeroing(one, node, _name(one), offset, zeroed, None, size))

    def _copy(self, node: int, start: int, end: int) -> bytes | None:
        self.copied_from.add(node)
        if not 0 <= end - start <= min(_MAX_MOVED_BYTES, _MAX_ALL_MOVED_BYTES - self._moved_bytes):
            return None
        self._moved_bytes += end - start
        return self.final.nodes[node].content.read(start, end - start)

    def _control(self, one: RecordedCall) -> None:
        request = flags.IOCTLS.get(one.call.arguments[1] & 0xFFFFFFFF)
        if request in ("FS_IOC_SETFLAGS", "FS_IOC_FSSETXATTR"):
            self._add(Attributes(one, self._node(one.call.file), _name(one)))
        elif one.call.files and (request, len(one.data)) in (("FICLONE", 0), ("FICLONERANGE", 32)):
            source = self._node(one.call.files[-1])
            _, start, length, offset = struct.unpack("<4Q", one.data or bytes(32))
            length = length or self.final.nodes[source].content.size - start
            self._store(one, offset, length, self._copy(source, start, start + length))
        else:
            raise _NotFollowed

    def _set_attributes(self, one: RecordedCall) -> None:
        call, after = one.call, one.returned.file if one.returned else None
        node = self._node(call.file)
        effect, now = Attributes(one, node, _name(one)), self.final.nodes[node]
        if call.name == "setxattrat" or not after or not call.file or after.inode != call.file.inode:
            raise _NotFollowed
        if (after.mode, after.owner) != (now.mode, now.owner):
            effect.permissions = after.mode, after.owner
        if "xattr" in call.name:
            is_gone = "remove" in call.name or len(one.data) <= _PLAIN_ACL_BYTES.get(call.text, -1)
            effect.xattr = call.text, None if is_gone else one.data
        self._add(effect)

    def _sync(self, one: RecordedCall) -> None:
        call = one.call
        if call.name in ("sync", "syncfs", "ioctl"):
            self._cover(Sync(one, None))
        elif call.mapped_parts is not None:
            for node, part in self._joined(call.mapped_parts):
                self._cover(Sync(one, node, part))
        elif call.file:
            self._cover(Sync(one, self._node(call.file), _mapped_part(one) if call.name == "msync" else None))

    def _joined(self, parts: list[MappedPart]) -> list[tuple[int, Span]]:
        """Parts of a file that touch become one, so that they cover a write which lies across them."""
        joined: list[tuple[int, Span]] = []
        for node, first, length in sorted((self._node(one.file), one.offset, one.length) for one in parts):
            last = first + length - 1
            if joined and joined[-1][0] == node and first <= joined[-1][1][1] + 1:
                _, (first, earlier_last) = joined.pop()
                last = max(last, earlier_last)
            joined.append((node, (first, last)))
        return joined

    def _add_naming(self, naming: Naming) -> None:
        """Its entries are those of the call's last files."""
        self._add(naming)
        call = naming.call.call
        entries = enumerate(naming.entries, len(call.files) - len(naming.entries))
        for folder in sorted({entry.folder for place, entry in entries if place in call.synced_folders}):
            self.syncs.append(Sync(naming.call, folder))
            self._coverage.sync(naming.call, folder, with_attributes=False)

    def _cover(self, sync: Sync) -> None:
        self.syncs.append(sync)
        call = sync.call.call
        if not call.syncs:
            return
        if sync.node is None:
            self._coverage.sync_all(
                sync.call, lambda node: sync.volume in (None, self.final.nodes[node].volume)
            )
            return
        self._coverage.sync(sync.call, sync.node, sync.covers_attributes, sync.part)


def _mapped_part(msync: RecordedCall) -> Span:
    """For a record that has no `mapped_parts`."""
    if (first := msync.call.offset) is None:
        raise _NotFollowed
    return first, first + -(-msync.call.arguments[1] // PAGE) * PAGE - 1


def _path(file: File | None) -> str:
    if not file or (path := inside(file.path)) is None:
        raise _NotFollowed
    return path


def _name(one: RecordedCall) -> str:
    """The path of the file on which a call acts, for people to read."""
    path = inside(one.call.file.path) if one.call.file else None
    return _NO_NAME if path is None else path
