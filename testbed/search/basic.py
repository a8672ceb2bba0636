"""The basic states: those that are decided whatever the budget. docs/model.md lists their kinds.

They are counted in changes, and not in sectors, so a large write has no more of them than a small one.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property, partial
from random import Random

from testbed.disk.crash_states import BlockCrashModel, Change, CrashState, Epoch

_RATES = (0.5, 0.2, 0.8)  # at which a mixed state loses sectors


class Kind(IntEnum):
    """In the order of their turns."""

    ALL_LOST = 0
    ALL_KEPT = 1
    ALL_TORN = 2
    PREFIX = 3
    LOST = 4
    KEPT = 5
    TORN = 6
    NO_DATA = 7
    NO_METADATA = 8
    LOST_AND_OTHERS_TORN = 9
    MIXED = 10


@dataclass(frozen=True, slots=True)
class Basic:
    """One basic state. It is made only when its turn has come, since it may name many sectors."""

    kind: Kind
    window: int
    cut: int
    site: Hashable
    repeat: int  # how many earlier changes have the same call site
    make: Callable[[], CrashState]


def in_turn(states: Sequence[Basic]) -> list[Basic]:
    """New call sites come before repeats, and among those the kinds take turns."""
    taken = Counter[tuple[int, Kind]]()

    def place(one: Basic) -> tuple[int, int, Kind]:
        taken[one.repeat, one.kind] += 1
        return one.repeat, taken[one.repeat, one.kind], one.kind

    return sorted(states, key=place)


def of_window(model: BlockCrashModel, window: int, epochs: Sequence[Epoch], seed: int) -> Iterator[Basic]:
    """A change is tried in the first epoch that may lose it, and in the last."""
    stretches = [_Stretch(model, epoch) for epoch in epochs]
    first, last = epochs[0].first, epochs[-1].last

    def stretch_at(cut: int) -> _Stretch:
        return stretches[bisect_left(epochs, cut, key=lambda epoch: epoch.last)]

    seen, newest = Counter[Hashable](), dict[_Stretch, int]()
    for change in model.changes(first, last):
        repeat = 0 if change.site is None else seen[change.site]
        seen[change.site] += 1
        home = stretch_at(max(first, change.last))
        end = stretch_at(min(last, model.pending_until(change)))
        newest[home] = min(repeat, newest.get(home, repeat))
        for kind, make in home.as_the_last(change):
            yield Basic(kind, window, home.epoch.last, change.site, repeat, make)
        for stretch in dict.fromkeys([home, max(home, end, key=lambda one: one.epoch.last)]):
            for kind, make in stretch.among_others(change):
                yield Basic(kind, window, stretch.epoch.last, change.site, repeat, make)
    repeat = 0
    for stretch in stretches:
        repeat = newest.get(stretch, repeat)
        for kind, make in stretch.as_a_whole(seed):
            yield Basic(kind, window, stretch.epoch.last, None, repeat, make)


_Made = Iterator[tuple[Kind, Callable[[], CrashState]]]


class _Stretch:
    """Makes states that are legal at the end of one epoch."""

    def __init__(self, model: BlockCrashModel, epoch: Epoch) -> None:
        self.epoch = epoch
        self._model = model
        self._since = model.epoch_at(epoch.last).first  # a window may have cropped it

    def as_a_whole(self, seed: int) -> _Made:
        events, epoch = self._model.trace.events, self.epoch
        yield Kind.ALL_LOST, partial(self._model.dropped, epoch.first)
        for cut in range(max(1, epoch.first), epoch.last):
            if (mark := events[cut - 1].mark) and mark.verb == "ack":
                yield Kind.ALL_KEPT, partial(CrashState, cut)
        yield Kind.ALL_KEPT, partial(CrashState, epoch.last)
        if len(epoch.choices) > 1:
            yield Kind.ALL_TORN, lambda: self._state(epoch.last, self._all_torn())
            for rate in _RATES:
                yield Kind.MIXED, partial(self._mixed, rate, seed)

    def as_the_last(self, change: Change) -> _Made:
        """The states that have nothing of any later change."""
        yield Kind.PREFIX, partial(self._state, change.last, {})
        for cut in dict.fromkeys(_ends_and_middle(change.cuts_within)):
            yield Kind.TORN, partial(self._state, cut, {})
        data, middle = change.data, len(change.data) // 2
        for lost in (data[1:], data[middle:], data[-1:], data[:1]) if middle else ():
            yield Kind.TORN, partial(self._without, change, lost, change.last)
        if data and len(data) < len(change.sectors):  # a size without its data
            for cut in (*change.cuts_within[:1], change.last):
                yield Kind.TORN, partial(self._without, change, data, cut)
        if self._metadata and change.is_metadata:
            yield Kind.NO_DATA, partial(self._no_data, change)
        elif self._metadata:
            yield Kind.NO_METADATA, lambda: self._state(change.last, self._durable(self._metadata))

    def among_others(self, change: Change) -> _Made:
        yield Kind.LOST, partial(self._without, change, change.sectors, self.epoch.last)
        yield Kind.KEPT, lambda: self._only([*change.sectors, *change.needs], change.last)
        if change.is_metadata and len(self.epoch.choices) - len(self._metadata) > 1:
            yield Kind.LOST_AND_OTHERS_TORN, partial(self._lost_and_others_torn, change)

    @cached_property
    def _metadata(self) -> list[int]:
        return [sector for sector in self.epoch.choices if self._model.is_metadata(sector)]

    def _state(self, upto: int, contents: Mapping[int, int]) -> CrashState:
        """The in-order state at `upto`, with these contents. What a sync has covered since then stays."""
        choices = self.epoch.choices
        if upto < self._since:
            contents = {**self._as_at(choices, upto), **contents}
            upto = self._since
        legal = {
            s: c if c in choices[s] else next(iter(choices[s])) for s, c in contents.items() if s in choices
        }
        return self._model.state(upto, legal)

    def _as_at(self, sectors: Sequence[int] | Mapping[int, object], cut: int) -> dict[int, int]:
        return {sector: self._model.content_at(sector, cut) for sector in sectors}

    def _durable(self, sectors: Sequence[int] | Mapping[int, object]) -> dict[int, int]:
        return {sector: next(iter(self.epoch.choices[sector])) for sector in sectors}

    def _without(self, change: Change, sectors: Sequence[int], upto: int) -> CrashState:
        return self._state(upto, self._as_at(sectors, change.first))

    def _only(self, sectors: Sequence[int], cut: int) -> CrashState:
        return self._state(self._since, {**self._carried, **self._as_at(sectors, cut)})

    @cached_property
    def _carried(self) -> Mapping[int, int]:
        """The durable contents of what was pending already when the epoch began."""
        return self._model.dropped(self.epoch.last).changes

    def _no_data(self, change: Change) -> CrashState:
        return self._only([*self._metadata, *change.sectors], change.last)

    def _all_torn(self) -> dict[int, int]:
        """Every other sector of data is lost. One with many versions has its middle one."""
        torn = {}
        data = (sector for sector in self.epoch.choices if not self._model.is_metadata(sector))
        for number, sector in enumerate(data):
            options = list(self.epoch.choices[sector])
            torn[sector] = options[len(options) // 2 if len(options) > 2 else number % 2]
        return torn

    def _lost_and_others_torn(self, change: Change) -> CrashState:
        return self._state(self.epoch.last, self._all_torn() | self._as_at(change.sectors, change.first))

    def _mixed(self, rate: float, seed: int) -> CrashState:
        random = Random(f"{seed} {self.epoch.last} {rate}")
        lost = (item for item in self.epoch.choices.items() if random.random() < rate)
        return self._state(self.epoch.last, {s: random.choice(list(options)[:-1]) for s, options in lost})


def _ends_and_middle(cuts: Sequence[int]) -> list[int]:
    return [cuts[0], cuts[len(cuts) // 2], cuts[-1]] if cuts else []
