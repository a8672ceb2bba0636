"""A tree of files. In a name, each character stands for the byte with its number."""

import posixpath
import stat
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from testbed.syscalls.content import Content
from testbed.syscalls.record import volume_of

ROOT = 0


@dataclass
class Node:
    """A file of any type, apart from its names."""

    mode: int
    inode: int = 0  # the kernel's number, which a later file may get again
    owner: tuple[int, int] = (0, 0)
    content: Content = field(default_factory=Content)
    entries: dict[str, int] = field(default_factory=dict)  # of a directory
    target: str = ""  # of a symbolic link
    device: int = 0
    xattrs: dict[str, bytes] = field(default_factory=dict)
    times_ns: tuple[int, int] | None = None  # of access and of change, in a tree that is to be built

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_file(self) -> bool:
        return stat.S_ISREG(self.mode)

    @property
    def volume(self) -> int:
        return volume_of(self.inode)

    @property
    def nature(self) -> tuple[int, str, int]:
        """What no call can change."""
        return stat.S_IFMT(self.mode), self.target, self.device

    def copy(self) -> "Node":
        return replace(
            self, content=self.content.copy(), entries=dict(self.entries), xattrs=dict(self.xattrs)
        )


class Tree:
    """Nodes, by numbers that are never used again. A node stays when it loses its last name."""

    def __init__(self, nodes: dict[int, Node]) -> None:
        self.nodes = nodes
        self._unshared: set[int] = set()

    def copy(self) -> "Tree":
        """The two share each node until one of them edits it."""
        self._unshared.clear()
        return Tree(dict(self.nodes))

    def edit(self, number: int) -> Node:
        if number not in self._unshared:
            self.nodes[number] = self.nodes[number].copy()
            self._unshared.add(number)
        return self.nodes[number]

    def set_entry(self, folder: int, name: str, node: int | None) -> None:
        if node is None:
            self.edit(folder).entries.pop(name, None)
        else:
            self.edit(folder).entries[name] = node

    def find(self, path: str) -> int | None:
        """No symbolic link is followed. The root's path is empty."""
        number: int | None = ROOT
        for name in filter(None, path.split("/")):
            number = None if number is None else self.nodes[number].entries.get(name)
        return number

    def walk(self) -> Iterator[tuple[str, int, int]]:
        """Each path with its directory and its node, a directory before what it holds.

        A tree that lacks some renames may have a directory in two places. It is given only in the first.
        """
        waiting, seen = [("", ROOT)], {ROOT}
        for path, folder in waiting:
            for name, number in sorted(self.nodes[folder].entries.items()):
                if number in seen:
                    continue
                yield posixpath.join(path, name), folder, number
                if self.nodes[number].is_folder:
                    seen.add(number)
                    waiting.append((posixpath.join(path, name), number))

    def paths(self) -> dict[int, str]:
        """One path for each node that has any."""
        return {ROOT: ""} | {number: path for path, _, number in reversed(list(self.walk()))}
