"""What one call does to a tree. A crash may lose any effect that no sync has covered."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from testbed.syscalls.record import RecordedCall
from testbed.syscalls.tree import Tree


@dataclass(eq=False)
class Effect(ABC):
    """One change to one node, or to its names."""

    call: RecordedCall
    node: int
    path: str  # the node's at the time; if it had none, the one that it is given later
    number: int = field(default=0, init=False)  # its place among all effects
    volume: int = field(default=0, init=False)
    # The first sync to cover it, by the node that must be synced: the file, or for a name its directory.
    syncs: dict[int, RecordedCall] = field(default_factory=dict, init=False)

    @abstractmethod
    def apply(self, tree: Tree) -> None: ...

    @property
    def owners(self) -> set[int]:
        """The nodes whose syncs cover it."""
        return {self.node}

    def covered_by(self, cut: int, owner: int | None = None) -> RecordedCall | None:
        """The sync that had covered it by this crash point: one of `owner`, or else any."""
        syncs = (sync for node, sync in self.syncs.items() if owner in (None, node))
        return next((sync for sync in syncs if sync.had_returned(cut)), None)


@dataclass(eq=False)
class Write(Effect):
    """Bytes that are stored in a file. They make it longer if they pass its end."""

    offset: int
    length: int
    data: bytes | None  # None if the record lacks it
    old_size: int

    @property
    def appends(self) -> bool:
        return self.offset >= self.old_size

    def apply(self, tree: Tree) -> None:
        tree.edit(self.node).content.write(self.offset, self.length, self.data)


class Zeroing(Write):
    """A hole is punched, or a range is set to zeroes."""

    def apply(self, tree: Tree) -> None:
        tree.edit(self.node).content.zero(self.offset, self.length)


@dataclass(eq=False)
class Resize(Effect):
    """A new size for a file, which cuts it short or extends it with zeroes."""

    size: int
    old_size: int

    @property
    def shrinks(self) -> bool:
        return self.size < self.old_size

    def apply(self, tree: Tree) -> None:
        tree.edit(self.node).content.resize(self.size)


@dataclass(eq=False)
class Attributes(Effect):
    """A new mode and owner, or extended attribute. Times and flags are effects that no tree shows."""

    permissions: tuple[int, tuple[int, int]] | None = None  # the mode and the owner
    xattr: tuple[str, bytes | None] | None = None

    def apply(self, tree: Tree) -> None:
        node = tree.edit(self.node)
        node.mode, node.owner = self.permissions or (node.mode, node.owner)
        if self.xattr and self.xattr[1] is None:
            node.xattrs.pop(self.xattr[0], None)
        elif self.xattr and self.xattr[1] is not None:
            node.xattrs[self.xattr[0]] = self.xattr[1]


class Entry(NamedTuple):
    """A name in a directory, and the node to which it leads; None if it is not there."""

    folder: int
    name: str
    node: int | None


@dataclass(eq=False)
class Naming(Effect):
    """A change to one entry of a directory, or for a rename to two at once."""

    verb: Literal["create", "link", "rename", "unlink"]
    entries: tuple[Entry, ...]  # as it leaves them
    old_path: str = ""  # of a rename

    @property
    def owners(self) -> set[int]:
        return {entry.folder for entry in self.entries}

    def apply(self, tree: Tree) -> None:
        for entry in self.entries:
            tree.set_entry(*entry)
