"""Which states of one interval are decided, counted exactly.

A check that read some sectors decides every state that agrees with it on them. Such sets overlap, so they
are cut into disjoint pieces, kept as a tree. A piece fixes some sectors, in the order in which they were
read. Its *branch* (i, c) is for the states that agree with it on the first i, and hold c in the next one.
A branch with no piece in it is undecided.
"""

import math
from array import array
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from random import Random

from testbed.disk.model import Interval

# Sets that share no order of reading can split each other without end. Stopping early only decides less.
_MOST_STEPS = 2_000_000

Branch = tuple[int, int]


class Piece:
    __slots__ = (
        "above",
        "branches",
        "contents",
        "first",
        "observation",
        "open",
        "sectors",
        "since",
        "states",
        "via",
    )

    def __init__(
        self, above: "Piece | None", via: Branch, fixed: Mapping[int, int], observation: int
    ) -> None:
        self.above, self.via, self.observation = above, via, observation
        self.sectors, self.contents = array("q", fixed), array("q", fixed.values())
        self.branches: dict[Branch, Piece] = {}
        self.states = 0
        self.open = 0  # branches with no piece
        self.since = 0  # the first cut that has a state in the branch that holds this piece
        self.first = 0  # the first cut that has a state in the piece itself

    def path(self, branch: Branch) -> dict[int, int]:
        """All that is fixed in one of its branches."""
        fixed: dict[int, int] = {}
        piece = self
        while True:
            position, content = branch
            fixed.update(zip(piece.sectors[:position], piece.contents[:position], strict=True))
            fixed[piece.sectors[position]] = content
            if not piece.above:
                return fixed
            piece, branch = piece.above, piece.via

    def fixed(self) -> dict[int, int]:
        inherited = self.above.path(self.via) if self.above else {}
        return inherited | dict(zip(self.sectors, self.contents, strict=True))


class Cover:
    def __init__(self, interval: Interval) -> None:
        self.interval = interval
        self._sizes = Counter(map(len, interval.choices.values()))
        self.states = _product(self._sizes)
        self.decided = 0
        self.pieces: list[Piece] = []

    @property
    def complete(self) -> bool:
        return self.decided == self.states

    def lookup(self, content_of: Callable[[int], int]) -> int | None:
        """The observation of a state, if it is decided."""
        piece = self.pieces[0] if self.pieces else None
        while piece:
            for position, sector in enumerate(piece.sectors):
                if (content := content_of(sector)) != piece.contents[position]:
                    piece = piece.branches.get((position, content))
                    break
            else:
                return piece.observation
        return None

    def add(self, reads: Mapping[int, int], observation: int) -> bool:
        """Decide the states that agree with `reads`. False if one was already decided otherwise."""
        choices = self.interval.choices
        fixed = {sector: content for sector, content in reads.items() if sector in choices}
        if not self.pieces:
            self._plant(None, (0, 0), fixed, observation)
            return True
        agrees, steps, waiting = True, 0, [self.pieces[0]]
        while waiting and (steps < _MOST_STEPS or len(fixed) == len(choices)):
            piece = waiting.pop()
            branches, overlaps = self._meet(piece, fixed)
            agrees &= not overlaps or piece.observation == observation
            steps += len(piece.sectors)
            for branch in branches:
                if branch in piece.branches:
                    waiting.append(piece.branches[branch])
                elif steps < _MOST_STEPS or len(fixed) == len(choices):
                    steps += self._plant(piece, branch, fixed, observation)
        return agrees

    def undecided(self, random: Random) -> dict[int, int]:
        """What is fixed in some open branch."""
        if not self.pieces:
            return {}
        piece = random.choice(self.pieces)
        if not piece.open:
            piece = random.choice([piece for piece in self.pieces if piece.open])
        start = random.randrange(len(piece.sectors))
        positions = (position % len(piece.sectors) for position in range(start, start + len(piece.sectors)))
        return piece.path(next(branch for position in positions for branch in self._open_at(piece, position)))

    def first_undecided_cut(self) -> int | None:
        if self.complete:
            return None
        cuts = (cut for piece in self.pieces if piece.open for cut in self._open_cuts(piece))
        return min(cuts, default=self.interval.first)

    def _meet(self, piece: Piece, fixed: Mapping[int, int]) -> tuple[list[Branch], bool]:
        """The piece's branches that hold states of this set, and whether the piece itself does."""
        branches: list[Branch] = []
        for position, (sector, content) in enumerate(zip(piece.sectors, piece.contents, strict=True)):
            if sector not in fixed:
                branches += [(position, other) for other in self.interval.choices[sector] if other != content]
            elif fixed[sector] != content:
                return [*branches, (position, fixed[sector])], False
        return branches, True

    def _plant(self, above: Piece | None, via: Branch, fixed: Mapping[int, int], observation: int) -> int:
        """Returns the work that it took."""
        choices = self.interval.choices
        inherited = above.path(via) if above else {}
        own = {sector: content for sector, content in fixed.items() if sector not in inherited}
        piece = Piece(above, via, own, observation)
        piece.open = sum(len(choices[sector]) - 1 for sector in own)
        piece.since = max((choices[s][c] for s, c in inherited.items()), default=self.interval.first)
        piece.first = max([piece.since, *(choices[s][c] for s, c in own.items())])
        if above:
            above.branches[via] = piece
            above.open -= 1
        self.pieces.append(piece)
        piece.states = _product(self._sizes - Counter(len(choices[s]) for s in (*inherited, *own)))
        self.decided += piece.states
        return 50 + len(inherited) + len(fixed)

    def _open_at(self, piece: Piece, position: int) -> Iterator[Branch]:
        for content in self.interval.choices[piece.sectors[position]]:
            if content != piece.contents[position] and (position, content) not in piece.branches:
                yield position, content

    def _open_cuts(self, piece: Piece) -> Iterator[int]:
        since = piece.since
        for position, sector in enumerate(piece.sectors):
            options = self.interval.choices[sector]
            yield from (max(since, options[content]) for _, content in self._open_at(piece, position))
            since = max(since, options[piece.contents[position]])


def _product(sizes: Counter[int]) -> int:
    return math.prod(size**count for size, count in sizes.items())
