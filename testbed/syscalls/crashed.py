"""The files that one crash state leaves. Each fact about them is worked out only when it is asked for.

So the parts that the answers have consulted are a read set: any state that agrees in them gives the same answers.
"""

from bisect import bisect_right
from collections.abc import Callable, Collection, Hashable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from testbed.syscalls.effects import Attributes, Effect, Naming
from testbed.syscalls.parts import TIMES, Part, Version, part_of, times_set_by
from testbed.syscalls.tree import Node, Tree

if TYPE_CHECKING:
    from testbed.syscalls.posix import PosixStates

Choice = Callable[[Part], Version | None]  # None for a part that is as `setup` left it
# About a directory's entry, a node's size and attributes, whether a directory is empty, or a sector's bytes.
Question = (
    tuple[Literal["entry"], int, str] | tuple[Literal["node", "empty"], int] | tuple[Literal["sector"], Part]
)


@dataclass(frozen=True)
class Reads:
    """What a recovery looked at, by node."""

    entries: frozenset[tuple[int, str]] = frozenset()  # the names that it looked up
    listed: frozenset[int] = frozenset()  # directories
    nodes: frozenset[int] = frozenset()  # their sizes and attributes
    unread_pages: frozenset[tuple[int, int]] = frozenset()  # of those nodes


class Crashed:
    """On `posix`, where each part holds just the version that was chosen for it."""

    def __init__(self, states: "PosixStates", chosen: Choice) -> None:
        self.states = states
        self.chosen = states.with_the_powered(chosen)
        self._answers: dict[Question, Hashable] = {}
        self._kept: dict[Naming, bool] = {}

    def version(self, part: Part) -> Version | None:
        """Of any part but a name."""
        return self.chosen(part) if part in self.states.history else None

    def last_naming(self, folder: int, name: str) -> Naming | None:
        """The last change to an entry that has reached the disk."""
        return next(filter(self._is_kept, reversed(self.states.calls.by_entry.get((folder, name), ()))), None)

    def entry(self, folder: int, name: str) -> int | None:
        if naming := self.last_naming(folder, name):
            return next(entry.node for entry in naming.entries if entry[:2] == (folder, name))
        return self.states.calls.base.nodes[folder].entries.get(name)

    def size(self, node: int) -> int:
        version = self.version(Part(node, "size"))
        return version.size if version else self.states.calls.base.nodes[node].content.size

    def questions(self, reads: Reads) -> list[Question]:
        """All that such a recovery can have learned of what differs between states."""
        states = self.states
        entries = {entry for entry in reads.entries if entry in states.calls.by_entry}
        entries |= {(folder, name) for folder in reads.listed for name in states.names_in.get(folder, ())}
        entries |= {entry for node in reads.nodes for entry in states.other_places.get(node, ())}
        asked: list[Question] = [("entry", *entry) for entry in sorted(entries)]
        for node in sorted(reads.nodes):
            asked += [("node", node), ("empty", node)] if node in states.may_be_empty else [("node", node)]
        asked += (
            ("sector", part) for node in sorted(reads.nodes) for part in self._read_sectors(node, reads)
        )
        return asked

    def answer(self, question: Question) -> Hashable:
        if question not in self._answers:
            self._answers[question] = self._work_out(question)
        return self._answers[question]

    def last_effect(self, question: Question) -> Effect | None:
        """The one to which an answer goes back."""
        if question[0] == "entry":
            return self.last_naming(*question[1:])
        return self._effect(question[1] if question[0] == "sector" else Part(question[1], "size"))

    def tree(self, only: Collection[int] | None = None) -> Tree:
        """With `only`, all other nodes have just their names."""
        states = self.states
        tree = states.calls.base.copy()
        for folder, name in states.calls.by_entry:
            tree.set_entry(folder, name, self.entry(folder, name))
        for node in states.calls.by_node.keys() & (tree.paths() if only is None else only):
            self._fill(tree, node)
        return tree

    def _read_sectors(self, node: int, reads: Reads) -> Iterator[Part]:
        size, states = self.size(node), self.states
        for part in states.sectors_of.get(node, ()):
            if part.number * states.sector < size and states.page_of(part) not in reads.unread_pages:
                yield part

    def _work_out(self, question: Question) -> Hashable:
        match question:
            case ("entry", folder, name):
                return self.entry(folder, name)
            case ("empty", folder):
                return all(self.entry(folder, name) is None for name in self.states.names_in[folder])
            case ("node", node):
                values = (
                    _value(self._effect(part), part) for part in self.states.attributes_of.get(node, ())
                )
                return self.size(node), self._kept_of_the_base(node), *values
            case _:
                assert question[0] == "sector"
                return self._sector(question[1])

    def _effect(self, part: Part) -> Effect | None:
        version = self.version(part)
        return self.states.calls.effects[version.effect] if version else None

    def _shortest_since(self, node: int, effect: int, enough: int = 0) -> int:
        """The least size that the file has had after this effect. A truncation goes with the size."""
        size, shrinks = self.version(Part(node, "size")), self.states.shrinks.get(node, ())
        shortest = self.size(node)
        for place in reversed(range(bisect_right(shrinks, size) if size else 0)):
            if shrinks[place].effect <= effect or shortest <= enough:
                break
            shortest = min(shortest, shrinks[place].size)
        return shortest

    def _kept_of_the_base(self, node: int) -> int:
        size = self.states.calls.base.nodes[node].content.size
        return size and min(size, self._shortest_since(node, -1))

    def _sector(self, part: Part) -> bytes | None:
        """Past the file's end it has zeroes."""
        states, version = self.states, self.version(part)
        start = part.number * states.sector
        if version:
            data: bytes | None = states.data[part, version.effect]
        else:
            data = states.calls.base.nodes[part.node].content.read(start, states.sector)
        length = max(0, self._shortest_since(part.node, version.effect if version else -1, start) - start)
        return data if data is None or length >= len(data) else data[:length].ljust(states.sector, b"\0")

    def _fill(self, tree: Tree, number: int) -> None:
        states, size = self.states, self.size(number)
        kept = [self.version(Part(number, "size"))]
        for part in states.attributes_of.get(number, ()):
            if isinstance(effect := self._effect(part), Attributes) and part.xattr != TIMES:
                permissions, xattr = (None, effect.xattr) if part.xattr else (effect.permissions, None)
                Attributes(effect.call, number, effect.path, permissions, xattr).apply(tree)
        if kept[0]:
            tree.edit(number).content.resize(self._kept_of_the_base(number))
        for part in states.sectors_of.get(number, ()):
            if part.number * states.sector < size and (version := self.version(part)):
                tree.edit(number).content.write(
                    part.number * states.sector, states.sector, self._sector(part)
                )
                kept.append(version)
        if last := max(
            filter(None, [*kept, self.version(Part(number, "attribute", xattr=TIMES))]), default=None
        ):
            _finish(tree.edit(number), size, states.calls.effects[last.effect])

    def _is_kept(self, naming: Naming) -> bool:
        """An entry's later change implies its earlier ones. Otherwise a new file could undo half of a rename."""
        waiting = [naming]
        while naming not in self._kept:
            later = self.states.next_namings.get(waiting[-1], ())
            is_implied = any(map(self._kept.get, later))
            if not is_implied and (unknown := [one for one in later if one not in self._kept]):
                waiting.append(unknown[0])
            else:
                one = waiting.pop()
                self._kept[one] = is_implied or self.chosen(part_of(one)) is not None
        return self._kept[naming]


def _finish(node: Node, size: int, last: Effect) -> None:
    node.content.resize(size)
    now = last.call.call.time_ns
    node.times_ns = times_set_by(last) or ((now, now) if now else None)


def _value(effect: Effect | None, part: Part) -> Hashable:
    if not isinstance(effect, Attributes):
        return None
    return times_set_by(effect) if part.xattr == TIMES else effect.xattr if part.xattr else effect.permissions
