"""The crash states of a model, as a trace.

A disk with a volatile cache behaves just as the parts do. So each part is a sector of an imaginary disk, each version
a write, and each sync a FUA write of what it covers. The search, the shrinking and `verify` then work on it unchanged.
"""

import struct
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from testbed.disk.crash_states import BASE, BlockCrashModel, Change, CrashState
from testbed.disk.overlay import Overlay
from testbed.syscalls.crashed import Crashed, Question
from testbed.syscalls.effects import Effect, Write
from testbed.syscalls.model import CallModel, Sync
from testbed.syscalls.parts import POWERED, Part, Version
from testbed.syscalls.posix import PosixStates, series_of_stores
from testbed.syscalls.record import Call, Record, RecordedCall
from testbed.syscalls.tree import Tree
from testbed.trace.format import Trace, TraceWriter
from testbed.trace.layout import Layout

SECTOR = 512

_VERSION = struct.Struct("<qq")  # the effect, counted from 1, and the size
_MAX_GAP = 256  # sectors with nothing pending, across which one FUA write reaches


def empty_disk(states: PosixStates) -> Overlay:
    return Overlay(SECTOR * max(1, len(states.parts)), SECTOR)


def write(states: PosixStates, record: Record, captured: Trace, path: Path) -> None:
    """The marks and notes are those of the captured trace. The record's calls get crash points in the new one."""
    layout = Layout(outage=states.outage)
    writer, done = _Writer(states, TraceWriter(path, empty_disk(states).size, SECTOR, layout)), 0

    def catch_up(cut: int) -> None:
        nonlocal done
        for event in captured.events[done:cut]:
            if event.mark:
                writer.trace.mark(event.mark)
            elif event.note:
                writer.trace.note(event.note)
        done = max(done, cut)

    for one, event in record.in_order():
        catch_up(event.cut)
        if event.cut > len(captured.events):  # the trace had closed
            event.cut = writer.trace.events + 1
        elif isinstance(event, Call):
            event.cut = writer.trace.events
            writer.begin(one)
        else:
            writer.finish(one)
            event.cut = writer.trace.events
    catch_up(len(captured.events))
    writer.trace.close()
    record.actions.clear()  # the model has every order in any case


class _Writer:
    def __init__(self, states: PosixStates, trace: TraceWriter) -> None:
        self.trace, self._states = trace, states
        self._sectors = {part: number for number, part in enumerate(states.parts)}
        self._made: dict[RecordedCall, list[Effect]] = defaultdict(list)
        self._covered: dict[RecordedCall, list[Effect]] = defaultdict(list)
        for effect in states.calls.effects:
            self._made[effect.call].append(effect)
            for sync in effect.syncs.values():
                self._covered[sync].append(effect)
        self._syncs: dict[RecordedCall, list[Sync]] = defaultdict(list)
        for one in states.calls.syncs:
            volume = one.volume if one.node is None else states.calls.base.nodes[one.node].volume
            if one.call.call.syncs and volume not in states.outage.powered:
                self._syncs[one.call].append(one)
        self._changed = {part for made in states.changes.values() for part, _ in made}
        self._durable: dict[int, Version] = {}
        self._pending: dict[int, list[Version]] = {}
        self._pending_of: dict[int, set[int]] = defaultdict(set)  # those sectors, by node

    def begin(self, call: RecordedCall) -> None:
        for effect in self._made.get(call, ()):
            for part, version in self._states.changes[effect]:
                sector = self._sectors[part]
                if part == POWERED:
                    self._durable[sector] = version
                else:
                    self._pending.setdefault(sector, []).append(version)
                    self._pending_of[part.node].add(sector)
                self.trace.write(sector * SECTOR, _encoded(version), fua=part == POWERED)

    def finish(self, call: RecordedCall) -> None:
        covered: dict[int, Version] = {}
        for part, version in self._covered_by(call).items():
            sector, pending = self._sectors[part], self._pending.get(self._sectors[part])
            if part not in self._changed:  # only syncs write it
                covered[sector] = self._durable[sector] = version
            if not pending or version < pending[0] or version == self._durable.get(sector):
                continue
            bound = self._states.lower_bounds.get(part)
            if bound and version < pending[-1]:  # the later versions need not be written again
                sector = self._sectors[bound]
                if sector in self._durable and version <= self._durable[sector]:
                    continue
            elif version < pending[-1]:
                del pending[: bisect_right(pending, version)]
            else:
                del self._pending[sector]
                self._pending_of[part.node].remove(sector)
            covered[sector] = self._durable[sector] = version
        if not covered:
            return
        if not self._pending and all(self._states.parts[sector] in self._changed for sector in covered):
            self.trace.flush()
            return
        for first, last in self._runs(sorted(covered)):
            data = b"".join(_encoded(self._durable.get(sector)) for sector in range(first, last + 1))
            self.trace.write(first * SECTOR, data, fua=True)
        # These were written while the sync ran, and are still pending.
        for sector in covered.keys() & self._pending.keys():
            for version in self._pending[sector]:
                self.trace.write(sector * SECTOR, _encoded(version))

    def _covered_by(self, call: RecordedCall) -> dict[Part, Version]:
        covered: dict[Part, Version] = {}

        def cover(changes: Iterable[tuple[Part, Version]]) -> None:
            for part, version in changes:
                covered[part] = max(version, covered.get(part, version))

        for effect in self._covered.get(call, ()):
            cover(self._states.changes[effect])
        for sync in self._syncs.get(call, ()):
            cover(self._in_its_range(sync))
            covered = self._states.made_durable(sync, covered)
        return covered

    def _in_its_range(self, sync: Sync) -> Iterator[tuple[Part, Version]]:
        """A sync of a range covers its sectors, whichever write filled them, and a size that reaches its end."""
        if not sync.part or sync.node is None:
            return
        (first, last), effects, unit = sync.part, self._states.calls.effects, self._states.sector
        call = sync.call
        for sector in self._pending_of[sync.node]:
            part, versions = self._states.parts[sector], self._pending[sector]
            earlier = [
                v
                for v in versions
                if effects[v.effect].call.ended < call.began or effects[v.effect].call is call
            ]
            if earlier and part.kind == "sector" and first // unit <= part.number <= last // unit:
                yield part, earlier[-1]
            elif earlier and part.kind == "size":
                shorter = [place for place, one in enumerate(earlier[:-1]) if one.size <= last]
                yield part, earlier[max(shorter, default=-1) + 1]

    def _runs(self, sectors: list[int]) -> Iterator[tuple[int, int]]:
        first = last = sectors[0]
        for sector in sectors[1:]:
            if sector - last > _MAX_GAP or any(
                between in self._pending for between in range(last + 1, sector)
            ):
                yield first, last
                first = sector
            last = sector
        yield first, last


def _encoded(version: Version | None) -> bytes:
    return (_VERSION.pack(version.effect + 1, version.size) if version else b"").ljust(SECTOR, b"\0")


class PosixCrashModel(BlockCrashModel):
    """Crash states that stand for trees. Each is built on `files_disk`, the real disk on which `run` started."""

    def __init__(self, trace: Trace, states: PosixStates, files_disk: Overlay) -> None:
        super().__init__(trace, empty_disk(states))
        self.states, self.files_disk = states, files_disk
        self._numbers = {part: number for number, part in enumerate(states.parts)}
        self._decoded: dict[tuple[int, int], Version] = {}  # by sector and content

    def crashed(self, state: CrashState, consulted: dict[int, int] | None = None) -> Crashed:
        """`consulted` gets each sector on which an answer has depended, with its content."""

        def chosen(part: Part) -> Version | None:
            if (sector := self._numbers.get(part)) not in self.written:
                return None
            assert sector is not None
            content = self.content(state, sector)
            if consulted is not None:
                consulted[sector] = content
            return self.version(sector, content)

        return self.states.crashed(chosen)

    def version(self, sector: int, content: int) -> Version | None:
        if content == BASE:
            return None
        if (sector, content) not in self._decoded:
            effect, size = _VERSION.unpack_from(self.data(sector, content))
            self._decoded[sector, content] = Version(effect - 1, size)
        return self._decoded[sector, content]

    def sector_of(self, part: Part) -> int | None:
        return self._numbers.get(part)

    def tree(self, state: CrashState) -> Tree:
        return self.crashed(state).tree()

    def read_set(self, state: CrashState, questions: Iterable[Question]) -> dict[int, int]:
        consulted: dict[int, int] = {}
        crashed = self.crashed(state, consulted)
        for question in questions:
            crashed.answer(question)
        return consulted

    def is_metadata(self, sector: int) -> bool:
        return self.states.parts[sector].kind not in ("sector", "size")

    def changes(self, first: int, last: int) -> Iterator[Change]:
        """One for each effect."""
        cut, repeats = 0, _repeated_stores(self.states.calls)
        for effect, made in self.states.changes.items():
            start = max(cut, effect.call.call.cut)
            cut = start + len(made)
            if cut > last:
                return
            if not made or effect in repeats or effect.volume in self.states.outage.powered:
                continue
            change = self._change(effect, [part for part, _ in made], start)
            if self.pending_until(change) >= first:
                yield change

    def _change(self, effect: Effect, parts: list[Part], start: int) -> Change:
        is_write = isinstance(effect, Write)
        # A commit is no part of a write, unless it is all that the write has.
        own = [part for part in parts if not is_write or part.kind != "commit"] or parts
        return Change(
            start,
            start + len(parts),
            sectors=[self._numbers[part] for part in dict.fromkeys(own)],
            data=[self._numbers[part] for part in own if part.kind == "sector"],
            cuts_within=[start + n for n in range(1, len(parts)) if parts[n] == parts[n - 1]],
            needs=[self._numbers[part] for part in parts[:1] if part != own[0]],
            is_metadata=not is_write,
            site=effect.call.call.place,
        )


def _repeated_stores(calls: CallModel) -> set[Effect]:
    """A series of stores to a mapping is like one long write. Each instruction's first and last stand for the rest."""
    repeats: set[Effect] = set()
    for stores in series_of_stores(calls):
        ends = (({one.call.call.site: one for one in order}).values() for order in (stores, stores[::-1]))
        repeats |= set(stores).difference(*ends, stores[len(stores) // 2 :][:1])
    return repeats
