"""Which crash state to check next, and what the checks so far decide. It knows nothing of guests.

The basic states come first. The rest are seeded choices among the undecided states, spread evenly over the trace.
"""

from bisect import bisect_left
from collections import deque
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import TypeVar

from testbed.base import spans
from testbed.base.spans import Span
from testbed.disk.crash_states import BlockCrashModel, CrashState
from testbed.judge.evidence import ObservedRange
from testbed.search import basic
from testbed.search.basic import Basic
from testbed.search.decision_tree import DecisionTree

T = TypeVar("T")

_SAMPLING_TRIES = 12


@dataclass(frozen=True)
class Probe:
    """A crash state to check, with a crash point that can leave it and the window that it belongs to."""

    window: int
    cut: int
    state: CrashState

    @classmethod
    def of(cls, one: Basic) -> "Probe":
        return cls(one.window, one.cut, one.make())


class Explorer:
    """Proposes crash states to check, and records the results in a decision tree for each epoch.

    A window is a range of crash points that is explored by itself: a check decides states only in its own.
    """

    def __init__(self, model: BlockCrashModel, windows: Sequence[Span], seed: int) -> None:
        self._model, self._windows, self._seed = model, windows, seed
        self._trees = [list(map(DecisionTree, model.epochs_within(*window))) for window in windows]
        # States that gave a second, different observation, with all the crash points that can leave each.
        self._dissent: list[tuple[Probe, int, list[Span]]] = []

    @property
    def states(self) -> int:
        return sum(tree.states for _, tree in self._all())

    @property
    def decided(self) -> int:
        return sum(tree.decided for _, tree in self._all())

    def states_giving(self, cuts: Mapping[int, Sequence[Span]]) -> int:
        """Count the decided states that give one of these observations, at a crash point listed for it."""
        return sum(
            node.states
            for _, tree in self._all()
            for node in tree.nodes
            if spans.intersect(cuts.get(node.observation, []), [(node.first, tree.epoch.last)])
        )

    def identity(self, probe: Probe) -> tuple[int, int]:
        return probe.window, self._model.fingerprint(probe.state)

    def lookup(self, probe: Probe) -> int | None:
        tree = self._trees[probe.window][self._index(probe.window, probe.cut)]
        return tree.lookup(partial(self._model.content, probe.state))

    def learn(self, probe: Probe, reads: Mapping[int, int] | None, observation: int) -> bool:
        """Record a check's observation. Return False if it contradicts an earlier one.

        `reads` is the check's read set. Without it, the check decides only its own state.
        """
        fixed = self._model.contents(probe.state) if reads is None else reads
        cuts = self.cuts_allowing(probe.window, fixed)
        indexes = spans.union((self._index(probe.window, a), self._index(probe.window, b)) for a, b in cuts)
        trees = [tree for a, b in indexes for tree in self._trees[probe.window][a : b + 1]]
        agrees = all([tree.add(fixed, observation) for tree in trees])  # noqa: C419 (each must run)
        if reads is not None and self.lookup(probe) is None:
            agrees &= self.learn(probe, None, observation)
        elif not agrees:
            own = self.cuts_allowing(probe.window, self._model.contents(probe.state))
            self._dissent.append((probe, observation, own))
        return agrees

    def basic(self, shuffled: bool = False) -> list[Basic]:
        """In the order in which to check them. With `shuffled`, the first few are from all over the trace."""
        states = [
            one
            for window, trees in enumerate(self._trees)
            for one in basic.of_window(self._model, window, [tree.epoch for tree in trees], self._seed)
        ]
        if shuffled:
            Random(self._seed).shuffle(states)
        return basic.in_turn(states)

    def beyond(self) -> Iterator[Probe]:
        """Yield the states after the basic ones, until all are decided. Some may be decided already."""
        random, trees = Random(self._seed), list(self._all())
        random.shuffle(trees)
        return _round_robin(self._until_complete(window, tree, random) for window, tree in trees)

    def inferred_from(
        self, probe: Probe, cuts: Sequence[Span], checked: Container[tuple[int, int]], random: Random
    ) -> Probe:
        """A state that was decided along with this one, and if possible is not among `checked`.

        `cuts` are the crash points that allow its read set.
        """
        found = probe
        for _ in range(_SAMPLING_TRIES if cuts else 0):
            tree = self._trees[probe.window][self._index(probe.window, random.randint(*random.choice(cuts)))]
            own = ((sector, self._model.content(probe.state, sector)) for sector in tree.epoch.choices)
            nearest = self._model.state(tree.epoch.last, {s: c for s, c in own if c in tree.epoch.choices[s]})
            if node := tree.node_of(partial(self._model.content, nearest)):
                found = Probe(probe.window, tree.epoch.last, self._completed(tree, node.fixed(), random))
                if self.identity(found) not in checked:
                    break
        return found

    def observed(self) -> list[ObservedRange]:
        cuts: dict[int, list[Span]] = {}
        for _, tree in self._all():
            for node in tree.nodes:
                cuts.setdefault(node.observation, []).append((node.first, tree.epoch.last))
        for _, observation, where in self._dissent:
            cuts.setdefault(observation, []).extend(where)
        return [ObservedRange(number, *span) for number, where in cuts.items() for span in spans.union(where)]

    def kept(self) -> list[ObservedRange]:
        """Return the observation at each ack, for a disk that keeps every write."""
        probes = (
            Probe(w, cut, CrashState(cut))
            for w, span in enumerate(self._windows)
            for cut in self._acks(*span)
        )
        return [ObservedRange(seen, p.cut, p.cut) for p in probes if (seen := self.lookup(p)) is not None]

    def decided_cuts(self) -> list[Span]:
        firsts = ((tree.first_undecided_cut(), tree.epoch.last) for _, tree in self._all())
        undecided = spans.union((first, last) for first, last in firsts if first is not None)
        return spans.subtract(spans.union(self._windows), undecided)

    def witness(self, observation: int, cut: int) -> Probe:
        """Return a state that gives this observation at this crash point, dropping few sectors."""
        found = [
            Probe(probe.window, cut, self._model.state(cut, self._model.contents(probe.state)))
            for probe, seen, where in self._dissent
            if seen == observation and spans.contains(where, cut)
        ]
        for window, (first, last) in enumerate(self._windows):
            if first <= cut <= last:
                nodes = self._trees[window][self._index(window, cut)].nodes
                matching = [node for node in nodes if node.observation == observation and node.first <= cut]
                found += [Probe(window, cut, self._model.state(cut, n.fixed())) for n in matching[:50]]
        return min(found, key=lambda probe: len(probe.state.changes))

    def _all(self) -> Iterator[tuple[int, DecisionTree]]:
        return ((window, tree) for window, trees in enumerate(self._trees) for tree in trees)

    def cuts_decided_by(self, probe: Probe, reads: Mapping[int, int] | None) -> list[Span]:
        """The crash points at which a check's observation can be made. `reads` is as for `learn`."""
        cuts = self.cuts_allowing(probe.window, self._model.contents(probe.state) if reads is None else reads)
        return spans.union([*cuts, (probe.cut, probe.cut)])

    def cuts_allowing(self, window: int, contents: Mapping[int, int]) -> list[Span]:
        return spans.intersect(self._model.cuts_allowing(contents), [self._windows[window]])

    def _index(self, window: int, cut: int) -> int:
        return bisect_left(self._trees[window], cut, key=lambda tree: tree.epoch.last)

    def _acks(self, first: int, last: int) -> list[int]:
        events = self._model.trace.events
        cuts = range(max(first, 1), last + 1)
        return [cut for cut in cuts if (mark := events[cut - 1].mark) and mark.verb == "ack"]

    def _until_complete(self, window: int, tree: DecisionTree, random: Random) -> Iterator[Probe]:
        while not tree.complete:
            yield Probe(window, tree.epoch.last, self._completed(tree, tree.undecided(random), random))

    def _completed(self, tree: DecisionTree, fixed: Mapping[int, int], random: Random) -> CrashState:
        """Extend `fixed` to a whole state. A random share of the other sectors get random contents."""
        keep = random.choice((0.0, 0.5, 0.9, 1.0))
        choices = tree.epoch.choices
        free = {s: random.choice(list(options)) for s, options in choices.items() if random.random() >= keep}
        return self._model.state(tree.epoch.last, {**free, **fixed})


def _round_robin(iterators: Iterable[Iterator[T]]) -> Iterator[T]:
    waiting = deque(iterators)
    while waiting:
        iterator = waiting.popleft()
        if (item := next(iterator, None)) is not None:
            waiting.append(iterator)
            yield item
