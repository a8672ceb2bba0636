"""The block-level crash model: which crash states each crash point may leave.

The disk has a volatile write cache. At a crash point, whatever came before the last flush is durable, and so
is each FUA write. Every other sector, independently, holds its durable content or any version written since.
That one rule gives dropped, reordered and torn writes. A FUA write discards its sectors' older pending
versions. Zeroes and trims write zeroes. A sector never tears; a smaller write makes a new version of it.

Each block device has a cache of its own, so a flush clears only its own part of the sectors. One that keeps its
power has no choice: its writes take effect together, at its next flush.

A *content* names what a sector holds: the index of the first event that gave it those bytes, or BASE.
"""

import hashlib
import struct
from bisect import bisect_left
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

from testbed.base import limits, spans
from testbed.base.spans import Span
from testbed.disk.overlay import Overlay, Scratch, among
from testbed.errors import Inconclusive, UsageError
from testbed.trace.format import Event, EventKind, Trace, too_many_sectors

BASE = -1

# Each epoch that begins with a FUA write points to all that is still pending. A pointer is smaller than a version.
_POINTERS_FOR_A_VERSION = 5


@dataclass(frozen=True)
class CrashState:
    """One disk that a crash may leave: the first `upto` events applied in order, except for `changes`.

    `changes` maps a sector to the content that it holds instead.
    """

    upto: int
    changes: Mapping[int, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Epoch:
    """The crash points between two flushes or FUA writes. Each allows every state of those before it.

    `choices` has each sector that may hold more than one content. It maps each content, the durable one
    first, to the first crash point at which it is possible; that may be in an earlier epoch.
    """

    first: int
    last: int
    choices: Mapping[int, Mapping[int, int]]

    def within(self, first: int, last: int) -> "Epoch":
        if first <= self.first and self.last <= last:
            return self
        first = max(first, self.first)
        last = min(last, self.last)
        assert first <= last, "an epoch has at least one crash point"
        cropped = (
            (sector, {content: max(since, first) for content, since in options.items() if since <= last})
            for sector, options in self.choices.items()
        )
        return Epoch(first, last, {sector: options for sector, options in cropped if len(options) > 1})


@dataclass(frozen=True, slots=True)
class Change:
    """What basic states are counted in: one write request, or in a model one effect of a call."""

    first: int  # the crash points before it and after it
    last: int
    sectors: Sequence[int]
    data: Sequence[int]  # those of them that hold its data, in order
    cuts_within: Sequence[int] = ()  # the crash points at which it is cut short
    needs: Sequence[int] = ()  # further sectors, without which it does not show
    is_metadata: bool = False
    site: Hashable = None  # where the program made it


class _OptionsSoFar(Mapping[int, int]):
    """A sector's contents up to now. Epochs share them, since a log may stay unsynced across thousands."""

    __slots__ = ("_all", "_count", "_last")

    def __init__(self, growing: dict[int, int], cut: int) -> None:
        self._all = growing
        self._count = len(growing)
        self._last = cut

    def __getitem__(self, content: int) -> int:
        if (since := self._all[content]) > self._last:
            raise KeyError(content)
        return since

    def __iter__(self) -> Iterator[int]:
        return islice(self._all, self._count)

    def __len__(self) -> int:
        return self._count


class BlockCrashModel:
    """The crash states of a trace, computed from the versions of every sector that it writes."""

    def __init__(self, trace: Trace, base: Overlay) -> None:
        if (trace.size, trace.sector) != (base.size, base.sector):
            raise UsageError(f"{trace.path} was not captured on this base disk: their sizes differ.")
        self.trace, self.base, self.sector = trace, base, trace.sector
        self.last_cut = len(trace.events)
        self.files_disk = base  # the one with the files on which the workload started
        self.epochs: list[Epoch] = []
        # Flat, to stay small: event index, content, event index, content, ...
        self._versions: dict[int, tuple[int, ...] | list[int]] = {}
        flushes = [index for index, event in enumerate(trace.events) if event.kind == EventKind.FLUSH]
        # By device.
        self._flushes = [[n for n in flushes if trace.events[n].flushes(at)] for at in trace.layout.starts]
        self._fua_writes: dict[int, list[int]] = {}  # by sector
        self._composed: dict[tuple[int, int], int] = {}
        self._scratch = Scratch()
        self._fingerprints = [0]
        self._lifetimes: dict[int, dict[int, list[Span]]] = {}
        self._index()

    @property
    def written(self) -> Mapping[int, object]:
        """A mapping whose keys are the sectors that differ from the base at some crash point."""
        return self._versions

    def epoch_at(self, cut: int) -> Epoch:
        return self.epochs[self._position(cut)]

    def epochs_within(self, first: int, last: int) -> Iterator[Epoch]:
        """Return the epochs, cropped to the crash points `first` to `last`."""
        positions = range(self._position(first), self._position(last) + 1)
        return (self.epochs[position].within(first, last) for position in positions)

    def changes(self, first: int, last: int) -> Iterator[Change]:
        """Those that a crash may lose at one of these crash points."""
        since = self.epoch_at(first).first
        for flushes in self._flushes if self.trace.layout.devices else ():
            count = bisect_left(flushes, first)
            since = min(since, flushes[count - 1] if count else 0)
        for index in range(since, last):
            if (event := self.trace.events[index]).writes and not event.fua:
                choices = self.epoch_at(index + 1).choices
                if sectors := sorted(among(choices, event.sectors(self.sector))):
                    change = Change(index, index + 1, sectors, sectors)
                    if self.pending_until(change) >= first:
                        yield change

    def pending_until(self, change: Change) -> int:
        """The last crash point at which the end of a change may still be lost."""
        fua_writes = self._fua_writes.get(change.sectors[-1], [])
        place = bisect_left(fua_writes, change.last)
        return min([self._durable_after(change.last - 1), *fua_writes[place : place + 1]])

    def is_metadata(self, sector: int) -> bool:
        """The disk cannot tell. A model can."""
        return False

    def kept(self, cut: int) -> CrashState:
        """Return the state in which every write before the crash point is kept."""
        return CrashState(cut)

    def dropped(self, cut: int) -> CrashState:
        """Return the state in which every write that is still in the cache is dropped."""
        epoch = self.epoch_at(cut)
        durable = {sector: next(iter(options)) for sector, options in epoch.choices.items()}
        return self.state(epoch.first, durable)

    def state(self, upto: int, contents: Mapping[int, int]) -> CrashState:
        """Return the in-order state at `upto`, with these contents in place of its own."""
        return CrashState(upto, {s: c for s, c in contents.items() if c != self.content_at(s, upto)})

    def content_at(self, sector: int, cut: int) -> int:
        """Return the sector's content if every write before the crash point is kept."""
        versions = self._versions.get(sector)
        if not versions or versions[0] >= cut:
            return BASE
        if versions[-2] < cut:
            return versions[-1]
        return versions[2 * self._count_before(versions, cut) - 1]

    @staticmethod
    def _count_before(versions: Sequence[int], cut: int) -> int:
        return bisect_left(range(0, len(versions), 2), cut, key=versions.__getitem__)

    def content(self, state: CrashState, sector: int) -> int:
        changed = state.changes.get(sector)
        return self.content_at(sector, state.upto) if changed is None else changed

    def contents(self, state: CrashState) -> dict[int, int]:
        return {sector: self.content(state, sector) for sector in self._versions}

    def fingerprint(self, state: CrashState) -> int:
        """Hash a state's contents, so that two descriptions of the same disk compare equal."""
        result = self._fingerprints[state.upto]
        for sector, content in state.changes.items():
            result ^= _token(sector, content) ^ _token(sector, self.content_at(sector, state.upto))
        return result

    def cuts_allowing(self, contents: Mapping[int, int]) -> list[Span]:
        """Return the crash points at which these sectors can hold these contents, all at once."""
        first, last = 0, self.last_cut
        scattered = []
        for sector, content in contents.items():
            alive = self._lifetime(sector).get(content, [])
            if len(alive) == 1:
                first, last = max(first, alive[0][0]), min(last, alive[0][1])
            else:
                scattered.append(alive)
        cuts = [(first, last)] if first <= last else []
        for alive in scattered:
            cuts = spans.intersect(cuts, alive)
        return cuts

    def is_legal(self, state: CrashState, cut: int) -> bool:
        return spans.contains(self.cuts_allowing({**self.contents(state), **state.changes}), cut)

    def data(self, sector: int, content: int) -> bytes:
        if content == BASE:
            return self.base.read(sector * self.sector, self.sector)
        if (at := self._composed.get((sector, content))) is not None:
            return self._scratch.read(at, self.sector)
        event = self.trace.events[content]
        assert event.offset <= sector * self.sector < event.offset + event.length, "another sector's content"
        return self.trace.payload(event, sector * self.sector - event.offset, self.sector)

    def _position(self, cut: int) -> int:
        return bisect_left(self.epochs, cut, key=lambda epoch: epoch.last)

    def _lifetime(self, sector: int) -> dict[int, list[Span]]:
        """Map each content of a sector to the crash points at which the sector may hold it."""
        if sector in self._lifetimes:
            return self._lifetimes[sector]
        versions = self._versions.get(sector, ())
        found: dict[int, list[Span]] = {}
        last = self.last_cut
        for position in range(len(versions) - 2, -1, -2):
            index, content = versions[position], versions[position + 1]
            if index < last:
                found.setdefault(content, []).append((index + 1, last))
            last = min(last, self._durable_after(index))
        found.setdefault(BASE, []).append((0, last))
        found = {
            content: alive if len(alive) == 1 else spans.union(alive) for content, alive in found.items()
        }
        # The cache is bounded, since a recovery may read a gigabyte of sectors that were each written once.
        if len(versions) > 8 or len(self._lifetimes) < 50_000:
            self._lifetimes[sector] = found
        return found

    def _durable_after(self, index: int) -> int:
        """Return the last crash point at which the write at this index may still be lost."""
        if (event := self.trace.events[index]).fua:
            return index
        flushes = self._flushes[self.trace.layout.number_at(event.offset)]
        position = bisect_left(flushes, index)
        return flushes[position] if position < len(flushes) else self.last_cut

    def _index(self) -> None:
        first = total = carried = 0
        pending: dict[int, dict[int, int]] = {}
        choices: dict[int, Mapping[int, int]] = {}
        changed: set[int] = set()
        seen: dict[bytes, int] = {}
        for index, event, writes in self._taking_effect():
            fingerprint = self._fingerprints[-1]
            if event.kind == EventKind.FLUSH or event.fua:
                is_partial = event.fua or event.length
                if is_partial:
                    choices |= {s: _OptionsSoFar(pending[s], index) for s in changed}
                self.epochs.append(Epoch(first, index, choices))
                first = index + 1
                pending, choices, changed = (pending, dict(choices), set()) if is_partial else ({}, {}, set())
                for sector in among(pending, event.sectors(self.sector)) if not event.fua else ():
                    del pending[sector], choices[sector]
                carried += len(choices)
                if carried > _POINTERS_FOR_A_VERSION * limits.TRACE_SECTORS:
                    raise Inconclusive(
                        "too many sectors stay unflushed across FUA writes, or across the flushes of other disks, "
                        "to explore. Flush more often."
                    )
            versions = (one for write in writes for one in self._add_versions(index, write, seen))
            for sector, previous, content in versions:
                total += 1
                fingerprint ^= _token(sector, previous) ^ _token(sector, content)
                if event.fua:
                    pending.pop(sector, None)
                    choices.pop(sector, None)
                    self._fua_writes.setdefault(sector, []).append(index)
                elif content != previous and event.writes:
                    choices[sector] = pending.setdefault(sector, {previous: first})
                    pending[sector].setdefault(content, index + 1)
                    changed.add(sector)
            self._fingerprints.append(fingerprint)
            if total > limits.TRACE_SECTORS:
                raise too_many_sectors()
        self.epochs.append(Epoch(first, self.last_cut, choices))

    def _taking_effect(self) -> Iterator[tuple[int, Event, Sequence[int]]]:
        """Each event with its index, and with the indexes of the writes that take effect at it."""
        events, waiting = self.trace.events, list[int]()
        for index, event in enumerate(events):
            due: list[int] = []
            if event.writes:
                (waiting if self.trace.layout.keeps_power(event.offset) else due).append(index)
            elif waiting and event.kind == EventKind.FLUSH:
                due = [write for write in waiting if event.flushes(events[write].offset)]
                waiting = [write for write in waiting if not event.flushes(events[write].offset)]
            yield index, event, due

    def _add_versions(
        self, moment: int, index: int, seen: dict[bytes, int]
    ) -> Iterator[tuple[int, int, int]]:
        """Record the versions of the write at `index`, which takes effect at the event `moment`.

        Yield each sector that it writes, with its old and new content.
        """
        event = self.trace.events[index]
        covered = event.sectors(self.sector)
        zeroed = (
            ()
            if event.kind == EventKind.WRITE
            else {*self.base.used(covered), *among(self._versions, covered)}
        )
        once = moment, index  # one tuple for all the sectors that only this event writes
        for sector in covered if event.kind == EventKind.WRITE else sorted(zeroed):
            versions = self._versions.get(sector)
            previous = versions[-1] if versions else BASE
            data = self._compose(index, event, sector, previous)
            if versions is None:
                if data != self.data(sector, BASE):
                    self._versions[sector] = once
                    yield sector, BASE, index
                continue
            if isinstance(versions, tuple):
                self._versions[sector] = versions = list(versions)
                for known in (BASE, previous):
                    seen[_digest(sector, self.data(sector, known))] = known
            content = seen.setdefault(_digest(sector, data), index)
            versions += moment, content
            yield sector, previous, content

    def _compose(self, index: int, event: Event, sector: int, previous: int) -> bytes:
        """Return a sector's bytes after an event, which may cover only part of it."""
        start = sector * self.sector
        a, b = max(start, event.offset), min(start + self.sector, event.offset + event.length)
        data = self.trace.payload(event, a - event.offset, b - a)
        if len(data) < self.sector:
            old = self.data(sector, previous)
            data = old[: a - start] + data + old[b - start :]
            self._composed[sector, index] = self._scratch.append(data)
        return data


def _digest(sector: int, data: bytes) -> bytes:
    return hashlib.sha256(sector.to_bytes(8, "little") + data).digest()[:16]


def _token(sector: int, content: int) -> int:
    return int.from_bytes(hashlib.blake2b(struct.pack("<qq", sector, content), digest_size=16).digest())
