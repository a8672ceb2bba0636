"""Which crash state to check next, and what the checks so far decide. It knows nothing of guests.

Order matters when the budget ends first: the basic states, then in-order prefixes, then one write or sector
missing, then seeded subsets of what is still undecided; each spread evenly over the trace.
"""

from bisect import bisect_left
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import TypeVar

from testbed import spans
from testbed.crash.cover import Cover, Piece
from testbed.disk.layer import among
from testbed.disk.model import State, Timeline
from testbed.judge.evidence import Sighting
from testbed.spans import Span

T = TypeVar("T")


@dataclass(frozen=True)
class Probe:
    """A crash state, a cut that can leave it, and the window that it belongs to."""

    window: int
    cut: int
    state: State


class Explorer:
    """Each window is a range of cuts that is explored by itself: what is learned in one stays there."""

    def __init__(self, timeline: Timeline, windows: Sequence[Span], seed: int) -> None:
        self._timeline, self._windows, self._seed = timeline, windows, seed
        self._covers = [list(map(Cover, timeline.intervals_within(*window))) for window in windows]
        # States that gave a second, different observation; and all the cuts that can leave each.
        self._dissent: list[tuple[Probe, int, list[Span]]] = []

    @property
    def states(self) -> int:
        return sum(cover.states for _, cover in self._all())

    @property
    def decided(self) -> int:
        return sum(cover.decided for _, cover in self._all())

    def showing(self, cuts: Mapping[int, Sequence[Span]]) -> int:
        """How many decided states give one of these observations, at one of the cuts listed for it."""
        return sum(
            piece.states
            for _, cover in self._all()
            for piece in cover.pieces
            if spans.intersect(cuts.get(piece.observation, []), [(piece.first, cover.interval.last)])
        )

    def identity(self, probe: Probe) -> tuple[int, int]:
        return probe.window, self._timeline.fingerprint(probe.state)

    def lookup(self, probe: Probe) -> int | None:
        cover = self._covers[probe.window][self._index(probe.window, probe.cut)]
        return cover.lookup(partial(self._timeline.content, probe.state))

    def learn(self, probe: Probe, reads: Mapping[int, int] | None, observation: int) -> bool:
        """With no `reads`, the check decides only its own state. False if it contradicts an earlier one."""
        fixed = self._timeline.contents(probe.state) if reads is None else reads
        cuts = self._cuts_allowing(probe.window, fixed)
        indexes = spans.union((self._index(probe.window, a), self._index(probe.window, b)) for a, b in cuts)
        covers = [cover for a, b in indexes for cover in self._covers[probe.window][a : b + 1]]
        agrees = all([cover.add(fixed, observation) for cover in covers])  # noqa: C419 (each must run)
        if reads is not None and self.lookup(probe) is None:
            agrees &= self.learn(probe, None, observation)
        elif not agrees:
            own = self._cuts_allowing(probe.window, self._timeline.contents(probe.state))
            self._dissent.append((probe, observation, own))
        return agrees

    def basic(self) -> Iterator[Probe]:
        """At every ack, flush and the end: all pending writes kept, and all dropped."""
        for window, cover in self._all():
            interval = cover.interval
            yield Probe(window, interval.first, self._timeline.dropped(interval.first))
            for cut in (*self._acks(interval.first, interval.last - 1), interval.last):
                yield Probe(window, cut, State(cut))

    def beyond(self) -> Iterator[Probe]:
        """Ends once every state is decided. It may offer states that are decided already."""
        random = Random(self._seed)
        for stage in (self._prefixes, self._one_missing, self._subsets):
            covers = list(self._all())
            random.shuffle(covers)
            yield from _in_turn(self._until_complete(w, cover, stage(cover, random)) for w, cover in covers)

    def inferred(self, count: int, checked: set[tuple[int, int]]) -> list[Probe]:
        """A seeded sample of decided states that are not among `checked`, spread over the observations."""
        random = Random(f"audit {self._seed}")
        groups: dict[int, list[tuple[int, Cover, Piece]]] = {}
        for window, cover in self._all():
            for piece in cover.pieces:
                groups.setdefault(piece.observation, []).append((window, cover, piece))
        turns = random.sample(list(groups.values()), len(groups))
        found: dict[tuple[int, int], Probe] = {}
        for attempt in range(count * 50 if turns else 0):
            window, cover, piece = random.choice(turns[attempt % len(turns)])
            probe = Probe(window, cover.interval.last, self._completed(cover, piece.fixed(), random))
            if self.identity(probe) not in checked:
                found[self.identity(probe)] = probe
            if len(found) == count:
                break
        return list(found.values())

    def sightings(self) -> list[Sighting]:
        cuts: dict[int, list[Span]] = {}
        for _, cover in self._all():
            for piece in cover.pieces:
                cuts.setdefault(piece.observation, []).append((piece.first, cover.interval.last))
        for _, observation, where in self._dissent:
            cuts.setdefault(observation, []).extend(where)
        return [Sighting(number, *span) for number, where in cuts.items() for span in spans.union(where)]

    def kept(self) -> list[Sighting]:
        """At each ack, what a disk that keeps every write gives."""
        probes = (
            Probe(w, cut, State(cut)) for w, span in enumerate(self._windows) for cut in self._acks(*span)
        )
        return [Sighting(seen, p.cut, p.cut) for p in probes if (seen := self.lookup(p)) is not None]

    def decided_cuts(self) -> list[Span]:
        firsts = ((cover.first_undecided_cut(), cover.interval.last) for _, cover in self._all())
        undecided = spans.union((first, last) for first, last in firsts if first is not None)
        return spans.subtract(spans.union(self._windows), undecided)

    def witness(self, observation: int, cut: int) -> Probe:
        """A state at this cut that gives this observation, with as many of the pending writes as may be."""
        found = [
            Probe(probe.window, cut, self._timeline.state(cut, self._timeline.contents(probe.state)))
            for probe, seen, where in self._dissent
            if seen == observation and spans.contains(where, cut)
        ]
        for window, (first, last) in enumerate(self._windows):
            if first <= cut <= last:
                pieces = self._covers[window][self._index(window, cut)].pieces
                showing = [
                    piece for piece in pieces if piece.observation == observation and piece.first <= cut
                ]
                found += [Probe(window, cut, self._timeline.state(cut, p.fixed())) for p in showing[:50]]
        return min(found, key=lambda probe: len(probe.state.changes))

    def _all(self) -> Iterator[tuple[int, Cover]]:
        return ((window, cover) for window, covers in enumerate(self._covers) for cover in covers)

    def _cuts_allowing(self, window: int, contents: Mapping[int, int]) -> list[Span]:
        return spans.intersect(self._timeline.cuts_allowing(contents), [self._windows[window]])

    def _index(self, window: int, cut: int) -> int:
        return bisect_left(self._covers[window], cut, key=lambda cover: cover.interval.last)

    def _acks(self, first: int, last: int) -> list[int]:
        events = self._timeline.trace.events
        cuts = range(max(first, 1), last + 1)
        return [cut for cut in cuts if (mark := events[cut - 1].mark) and mark.verb == "ack"]

    def _writes(self, cover: Cover, random: Random) -> list[int]:
        """The indexes of the writes that may be pending in this interval, shuffled."""
        events = self._timeline.trace.events
        first = self._timeline.interval_at(cover.interval.last).first
        found = [index for index in range(first, cover.interval.last) if events[index].writes]
        return random.sample(found, len(found))

    @staticmethod
    def _until_complete(window: int, cover: Cover, states: Iterator[State]) -> Iterator[Probe]:
        while not cover.complete and (state := next(states, None)):
            yield Probe(window, cover.interval.last, state)

    def _prefixes(self, cover: Cover, random: Random) -> Iterator[State]:
        return (State(index + 1) for index in self._writes(cover, random))

    def _one_missing(self, cover: Cover, random: Random) -> Iterator[State]:
        timeline, choices, last = self._timeline, cover.interval.choices, cover.interval.last
        for index in self._writes(cover, random):
            covered = timeline.trace.events[index].sectors(timeline.sector)
            # Where a later write covers a sector, that one decides its content.
            sectors = [
                s
                for s in among(choices, covered)
                if timeline.content_at(s, last) == timeline.content_at(s, index + 1)
            ]
            yield timeline.state(last, {sector: timeline.content_at(sector, index) for sector in sectors})
        for sector in random.sample(list(choices), len(choices)):
            yield timeline.state(last, {sector: next(iter(choices[sector]))})

    def _subsets(self, cover: Cover, random: Random) -> Iterator[State]:
        while True:
            yield self._completed(cover, cover.undecided(random), random)

    def _completed(self, cover: Cover, fixed: Mapping[int, int], random: Random) -> State:
        """The other sectors get random contents; how many of them keep their last write varies too."""
        keep = random.choice((0.0, 0.0, 0.5, 0.9))
        choices = cover.interval.choices
        free = {s: random.choice(list(options)) for s, options in choices.items() if random.random() >= keep}
        return self._timeline.state(cover.interval.last, {**free, **fixed})


def _in_turn(iterators: Iterable[Iterator[T]]) -> Iterator[T]:
    waiting = deque(iterators)
    while waiting:
        iterator = waiting.popleft()
        if (item := next(iterator, None)) is not None:
            waiting.append(iterator)
            yield item
