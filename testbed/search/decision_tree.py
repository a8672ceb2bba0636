"""The decision tree: which crash states of one epoch are decided, counted exactly.

A check decides every state that agrees with it on its read set. These sets of states overlap, so they are
split into disjoint nodes. A node fixes the contents of some sectors, in the order in which they were read.
Its *branch* (i, c) holds the states that agree with it on the first i sectors, and have content c in the next
one. A branch with no node in it is *open*: its states are undecided.
"""

import math
from array import array
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from random import Random

from testbed.disk.crash_states import Epoch

# Read sets in different orders can split each other into very many nodes. Stopping early only decides less.
_MAX_STEPS = 2_000_000

Branch = tuple[int, int]


class Node:
    """A set of crash states that agree on some sectors, and so give the same observation."""

    __slots__ = (
        "branches",
        "contents",
        "first",
        "observation",
        "open",
        "parent",
        "sectors",
        "since",
        "states",
        "via",
    )

    def __init__(
        self, parent: "Node | None", via: Branch, fixed: Mapping[int, int], observation: int
    ) -> None:
        self.parent, self.via, self.observation = parent, via, observation
        self.sectors, self.contents = array("q", fixed), array("q", fixed.values())
        self.branches: dict[Branch, Node] = {}
        self.states = 0
        self.open = 0  # the number of branches with no node
        self.since = 0  # the first crash point that has a state in the branch that holds this node
        self.first = 0  # the first crash point that has a state in the node itself

    def path(self, branch: Branch) -> dict[int, int]:
        """Return the sector contents that all states in one of its branches share."""
        fixed: dict[int, int] = {}
        node = self
        while True:
            position, content = branch
            fixed.update(zip(node.sectors[:position], node.contents[:position], strict=True))
            fixed[node.sectors[position]] = content
            if not node.parent:
                return fixed
            node, branch = node.parent, node.via

    def fixed(self) -> dict[int, int]:
        """Return the sector contents that all of its own states share."""
        inherited = self.parent.path(self.via) if self.parent else {}
        return inherited | dict(zip(self.sectors, self.contents, strict=True))


class DecisionTree:
    """The decided crash states of one epoch, and the observation that each gives."""

    def __init__(self, epoch: Epoch) -> None:
        self.epoch = epoch
        self._sizes = Counter(map(len, epoch.choices.values()))
        self.states = _product(self._sizes)
        self.decided = 0
        self.nodes: list[Node] = []
        self._maybe_open: list[Node] = []  # a node is dropped when it is picked, and has no open branch

    @property
    def complete(self) -> bool:
        return self.decided == self.states

    def lookup(self, content_of: Callable[[int], int]) -> int | None:
        """Return the observation of a state, or None if it is undecided."""
        node = self.node_of(content_of)
        return node.observation if node else None

    def node_of(self, content_of: Callable[[int], int]) -> Node | None:
        node = self.nodes[0] if self.nodes else None
        while node:
            for position, sector in enumerate(node.sectors):
                if (content := content_of(sector)) != node.contents[position]:
                    node = node.branches.get((position, content))
                    break
            else:
                return node
        return None

    def add(self, reads: Mapping[int, int], observation: int) -> bool:
        """Decide the states that agree with `reads`. Return False if one had another observation."""
        choices = self.epoch.choices
        fixed = {sector: content for sector, content in reads.items() if sector in choices}
        if not self.nodes:
            self._add_node(None, (0, 0), fixed, observation)
            return True
        agrees, steps, waiting = True, 0, [self.nodes[0]]
        while waiting and (steps < _MAX_STEPS or len(fixed) == len(choices)):
            node = waiting.pop()
            branches, overlaps = self._overlap(node, fixed)
            agrees &= not overlaps or node.observation == observation
            steps += len(node.sectors)
            for branch in branches:
                if branch in node.branches:
                    waiting.append(node.branches[branch])
                elif steps < _MAX_STEPS or len(fixed) == len(choices):
                    steps += self._add_node(node, branch, fixed, observation)
        return agrees

    def undecided(self, random: Random) -> dict[int, int]:
        """Pick an open branch at random, and return the sector contents that it fixes."""
        if not self.nodes:
            return {}
        nodes = self._maybe_open
        while not (node := nodes[place := random.randrange(len(nodes))]).open:
            nodes[place] = nodes[-1]
            nodes.pop()
        start = random.randrange(len(node.sectors))
        positions = (position % len(node.sectors) for position in range(start, start + len(node.sectors)))
        return node.path(next(branch for position in positions for branch in self._open_at(node, position)))

    def first_undecided_cut(self) -> int | None:
        if self.complete:
            return None
        assert not self.nodes or any(node.open for node in self.nodes), "undecided states are in no branch"
        cuts = (cut for node in self.nodes if node.open for cut in self._open_cuts(node))
        return min(cuts, default=self.epoch.first)

    def _overlap(self, node: Node, fixed: Mapping[int, int]) -> tuple[list[Branch], bool]:
        """Return the node's branches with states that agree with `fixed`, and whether the node has any."""
        branches: list[Branch] = []
        for position, (sector, content) in enumerate(zip(node.sectors, node.contents, strict=True)):
            if sector not in fixed:
                branches += [(position, other) for other in self.epoch.choices[sector] if other != content]
            elif fixed[sector] != content:
                return [*branches, (position, fixed[sector])], False
        return branches, True

    def _add_node(self, parent: Node | None, via: Branch, fixed: Mapping[int, int], observation: int) -> int:
        """Add a node in the branch `via` of `parent`. Return the cost, in steps."""
        choices = self.epoch.choices
        inherited = parent.path(via) if parent else {}
        own = {sector: content for sector, content in fixed.items() if sector not in inherited}
        node = Node(parent, via, own, observation)
        node.open = sum(len(choices[sector]) - 1 for sector in own)
        node.since = max([self.epoch.first, *(choices[s][c] for s, c in inherited.items())])
        node.first = max([node.since, *(choices[s][c] for s, c in own.items())])
        assert node.first <= self.epoch.last, "a node must have a state in its epoch"
        if parent:
            assert via not in parent.branches, "nodes must be disjoint"
            parent.branches[via] = node
            parent.open -= 1
        self.nodes.append(node)
        self._maybe_open.append(node)
        node.states = _product(self._sizes - Counter(len(choices[s]) for s in (*inherited, *own)))
        self.decided += node.states
        assert self.decided <= self.states, "more states are decided than exist"
        return 50 + len(inherited) + len(fixed)

    def _open_at(self, node: Node, position: int) -> Iterator[Branch]:
        for content in self.epoch.choices[node.sectors[position]]:
            if content != node.contents[position] and (position, content) not in node.branches:
                yield position, content

    def _open_cuts(self, node: Node) -> Iterator[int]:
        since = node.since
        for position, sector in enumerate(node.sectors):
            options = self.epoch.choices[sector]
            yield from (max(since, options[content]) for _, content in self._open_at(node, position))
            since = max(since, options[node.contents[position]])


def _product(sizes: Counter[int]) -> int:
    return math.prod(size**count for size, count in sizes.items())
