"""The audit of one cell, which tests what inference assumes: that equal files recover alike, whatever their times.

It runs recovery again on a sample of the distinct trees, with the files' times reversed. Where it can, it takes a state
that was only inferred to have that tree, which tests the read sets too.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from itertools import chain, cycle, islice
from math import ceil
from random import Random
from typing import Protocol

from testbed.base import limits
from testbed.base.spans import Span
from testbed.search.explorer import Probe

_RECOVERIES_PER_CHECK = 10
_FEWEST = 8
# With few trees, one that goes wrong half of the time is then recovered about ten times.
_FEWEST_RECOVERIES, _MOST_REPEATS = 22, 10
# That still misses it once in a thousand. So a quick recovery is repeated more often, on the same mount.
_QUICK_RECOVERIES = 50
_CHECKS_PER_TREE_NOT_AT_STAKE = 8
_MOST_WAITING_BYTES = 256 * limits.MiB  # of traces. Their explorations stay in memory until the audit


class Audited(Protocol):
    """The exploration of one trace."""

    trace_bytes: int

    def inferred_from(self, probe: Probe, cuts: list[Span], random: Random) -> Probe:
        """If possible, a state that was decided along with this one, and has not been checked itself."""

    def audit(self, sample: list[Probe], times: int) -> int | None:
        """Each check may recover several `times`. Returns how many recoveries ran, or None if one was a surprise."""

    def leave_unaudited(self) -> None:
        """None of its crash points then counts as wholly decided."""


@dataclass(frozen=True)
class Sighting:
    """One check of the search."""

    tree: Hashable  # equal for the same files, in whichever trace
    probe: Probe
    cuts: list[Span]  # that allow its read set
    is_at_stake: bool  # a crash after an ack can leave it
    has_recovered: bool


@dataclass
class _Tree:
    sightings: list[tuple[Audited, Sighting]] = field(default_factory=list)

    @property
    def is_at_stake(self) -> bool:
        return any(one.is_at_stake for _, one in self.sightings)


class Audit:
    """Gathers the explorations of a cell's first life."""

    def __init__(self, seed: int) -> None:
        self._random = Random(f"audit {seed}")
        self._waiting: list[Audited] = []
        self._trees: dict[Hashable, _Tree] = {}
        self._recoveries = 0  # of the search
        self._checks = self._own_recoveries = 0

    def add(self, explored: Audited, sightings: list[Sighting]) -> None:
        self._waiting.append(explored)
        for one in sightings:
            self._trees.setdefault(one.tree, _Tree()).sightings.append((explored, one))
            self._recoveries += one.has_recovered

    @property
    def is_due(self) -> bool:
        """Whether it must run before a further trace is explored."""
        return sum(one.trace_bytes for one in self._waiting) > _MOST_WAITING_BYTES

    def run(self) -> None:
        trees = self._random.sample(list(self._trees.values()), len(self._trees))
        due = max(_FEWEST, self._recoveries // _RECOVERIES_PER_CHECK)
        count = max(due - self._checks, _FEWEST // 2)
        times = ceil(self._lacking(trees, _QUICK_RECOVERIES) / count)
        # The second round is for a recovery that is slow, or changes the files.
        if not (
            self._check(trees, count, max(1, times))
            and self._check(trees, self._lacking(trees, _FEWEST_RECOVERIES), 1)
        ):
            self.abandon()
        self._waiting, self._trees = [], {}

    def abandon(self) -> None:
        for explored in self._waiting:
            explored.leave_unaudited()
        self._waiting, self._trees = [], {}

    def _lacking(self, trees: list[_Tree], fewest: int) -> int:
        """How many more recoveries it takes for the cell to have had `fewest`."""
        for_each_tree = _MOST_REPEATS * fewest // _FEWEST_RECOVERIES
        due = min(fewest - self._recoveries, for_each_tree * len(_at_stake(trees)))
        return max(0, due - self._own_recoveries)

    def _check(self, trees: list[_Tree], count: int, times: int) -> bool:
        """Returns False at the first contradiction."""
        samples: dict[Audited, list[Probe]] = {}
        for explored, probe in self._sample(trees, count):
            samples.setdefault(explored, []).append(probe)
            self._checks += 1
        for explored, sample in samples.items():
            if (recoveries := explored.audit(sample, times)) is None:
                return False
            self._own_recoveries += recoveries
        return True

    def _sample(self, trees: list[_Tree], count: int) -> Iterator[tuple[Audited, Probe]]:
        """Each tree at most once, until those in which a promise is at stake have all had their turn."""
        random, at_stake = self._random, _at_stake(trees)
        others = [one for one in trees if not one.is_at_stake and at_stake is not trees]
        room = max(
            count // _CHECKS_PER_TREE_NOT_AT_STAKE, count * len(others) // max(1, count, len(trees)) // 2
        )
        turns = {id(one): cycle(random.sample(one.sightings, len(one.sightings))) for one in trees}
        for tree in islice(chain(others[:room], cycle(at_stake)), count):
            explored, sighting = next(turns[id(tree)])
            yield explored, explored.inferred_from(sighting.probe, sighting.cuts, random)


def _at_stake(trees: list[_Tree]) -> list[_Tree]:
    return [one for one in trees if one.is_at_stake] or trees
