"""The trace file: every write, flush and mark, in the order in which the host received them.

docs/formats.md gives the layout. Crash point N (`cut` in the code) is the position after the first N events.
"""

import json
import os
import struct
import time
import weakref
from dataclasses import asdict, dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any, BinaryIO, Literal, Protocol

from pydantic import TypeAdapter

from testbed.base import limits
from testbed.base.files import read_exactly
from testbed.base.limits import valid_geometry
from testbed.errors import Inconclusive, NewerFormat, UsageError
from testbed.trace.layout import Layout
from testbed.trace.marks import Mark

_PLAIN, _WITH_LAYOUT = 1, 2  # the formats
FORMAT = _WITH_LAYOUT
_MAGIC = b"PLTRACE\n"
_HEADER = struct.Struct("<8sIIQ")  # magic, format, sector, size
_EVENT = struct.Struct("<BBQQQ")  # kind, FUA, microseconds, offset, length
_LENGTH = struct.Struct("<H")
_END = 0
_JSON_BYTES = 16 * limits.MARK_BYTES


class EventKind(IntEnum):
    """The type of an event, numbered as in the file."""

    WRITE = 1
    ZERO = 2
    TRIM = 3
    FLUSH = 4
    MARK = 5
    NOTE = 6


@dataclass(frozen=True, slots=True)
class Note:
    """An event that is neither a disk request nor a mark, such as a request at the destination."""

    source: str
    data: dict[str, Any]


@dataclass(slots=True)
class _StoredMark:
    """The JSON of a mark in the file. Its field names are the format, and those of `Mark` are not."""

    verb: Literal["begin", "ack", "point"]
    key: str
    value: str | None = ""
    evidence: str | None = None
    printed: bool = False
    any_value: bool = False


@dataclass(slots=True)
class _StoredNote:
    source: str
    data: dict[str, Any]


_MARK, _NOTE, _LAYOUT = TypeAdapter(_StoredMark), TypeAdapter(_StoredNote), TypeAdapter(Layout)


def mark_fields(mark: Mark) -> dict[str, Any]:
    """A mark as the JSON object that `read_mark` takes."""
    return asdict(_StoredMark(mark.verb, mark.key, mark.value, mark.evidence, mark.printed, mark.any_value))


def read_mark(payload: bytes | str) -> Mark:
    stored = _MARK.validate_json(payload)
    return Mark(stored.verb, stored.key, stored.value, stored.evidence, stored.printed, stored.any_value)


def _read_note(payload: bytes) -> Note:
    stored = _NOTE.validate_json(payload)
    return Note(stored.source, stored.data)


@dataclass(frozen=True, slots=True)
class Event:
    """One entry of a trace. A write's data stays in the file, at offset `payload_at`."""

    kind: EventKind
    microseconds: int
    offset: int = 0
    length: int = 0
    fua: bool = False
    payload_at: int = 0
    mark: Mark | None = None
    note: Note | None = None

    @property
    def writes(self) -> bool:
        return self.kind <= EventKind.TRIM

    def flushes(self, offset: int) -> bool:
        """Whether it is a flush of the device that has this byte. One with no length is for all."""
        return self.kind == EventKind.FLUSH and (not self.length or 0 <= offset - self.offset < self.length)

    def sectors(self, sector: int) -> range:
        return _sectors(self.offset, self.length, sector)


def _sectors(offset: int, length: int, sector: int) -> range:
    return range(offset // sector, -(-(offset + length) // sector))


def too_many_sectors() -> Inconclusive:
    return Inconclusive(f"the trace writes over {limits.TRACE_SECTORS:,} sectors. Move bulk writes to setup.")


class _LimitCounter:
    """Counts events and enforces the limits on a trace, the same for writing and for reading one."""

    def __init__(self, sector: int) -> None:
        self._sector = sector
        self._events = self._bytes = self._sectors = self._marks = self._json_bytes = 0

    def add(self, kind: EventKind, offset: int, length: int) -> None:
        self._events += 1
        self._bytes += _EVENT.size
        if kind == EventKind.WRITE:
            self._bytes += length
            self._sectors += len(_sectors(offset, length, self._sector))
        elif kind in (EventKind.MARK, EventKind.NOTE):
            self._bytes += length
            self._marks += kind == EventKind.MARK
            self._json_bytes += length
            if self._marks > limits.MARKS:
                raise Inconclusive(f"the trace has over {limits.MARKS:,} marks. Test fewer records.")
            if length > _JSON_BYTES or self._json_bytes > limits.MARK_TOTAL_BYTES:
                raise Inconclusive(f"the marks hold over {limits.MARK_TOTAL_BYTES >> 20} MiB. Mark digests.")
        if self._events > limits.TRACE_EVENTS or self._bytes > limits.TRACE_BYTES:
            raise Inconclusive(
                f"the trace passed {limits.TRACE_BYTES >> 30} GiB or {limits.TRACE_EVENTS:,} events. "
                "Move bulk writes from run to setup."
            )
        if self._sectors > limits.TRACE_SECTORS:
            raise too_many_sectors()


class WritableDisk(Protocol):
    """Anything that accepts writes, zeroes and flushes: a disk, or a trace writer."""

    def write(self, offset: int, data: bytes, fua: bool = False) -> None: ...
    def zero(self, offset: int, length: int, fua: bool = False, trim: bool = False) -> None: ...
    def flush(self, offset: int = 0, length: int = 0) -> None: ...


class TraceWriter:
    """Writes a trace file. It is not thread-safe: the recorder's lock puts the events in order."""

    def __init__(self, path: Path, size: int, sector: int, layout: Layout | None = None) -> None:
        self.events = 0
        self._counter = _LimitCounter(sector)
        self._started = time.monotonic()
        self._file = path.open("wb")
        described = _LAYOUT.dump_json(layout) if layout and layout != Layout() else b""
        self._file.write(_HEADER.pack(_MAGIC, _WITH_LAYOUT if described else _PLAIN, sector, size))
        self._file.write(described and _LENGTH.pack(len(described)) + described)

    def write(self, offset: int, data: bytes, fua: bool = False) -> None:
        self._add(EventKind.WRITE, offset, len(data), fua, data)

    def zero(self, offset: int, length: int, fua: bool = False, trim: bool = False) -> None:
        self._add(EventKind.TRIM if trim else EventKind.ZERO, offset, length, fua)

    def flush(self, offset: int = 0, length: int = 0) -> None:
        """Of the devices in these bytes; or of all."""
        self._add(EventKind.FLUSH, offset, length)

    def mark(self, mark: Mark) -> None:
        self._add_json(EventKind.MARK, mark_fields(mark))

    def note(self, note: Note) -> None:
        self._add_json(EventKind.NOTE, asdict(_StoredNote(note.source, note.data)))

    def close(self) -> None:
        with self._file:
            self._file.write(_EVENT.pack(_END, 0, self._now(), self.events, 0))

    def _add_json(self, kind: EventKind, fields: dict[str, Any]) -> None:
        payload = json.dumps(fields).encode()
        self._add(kind, 0, len(payload), False, payload)

    def _add(
        self, kind: EventKind, offset: int = 0, length: int = 0, fua: bool = False, data: bytes = b""
    ) -> None:
        self._counter.add(kind, offset, length)
        self._file.write(_EVENT.pack(kind, fua, self._now(), offset, length))
        self._file.write(data)
        self.events += 1

    def _now(self) -> int:
        return int((time.monotonic() - self._started) * 1e6)


class Trace:
    """A finished trace, read from its file and validated. Write data is read on demand."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.events: list[Event] = []
        try:
            with path.open("rb") as file:
                self._read_header(file)
                self._read_events(file)
                self._fd = os.dup(file.fileno())
        except OSError as error:
            raise UsageError(f"cannot read the trace {path}: {error.strerror}. Check the path.") from None
        except Inconclusive as error:
            raise UsageError(f"{path} is too large: {error}") from None
        except (ValueError, struct.error) as error:
            cause = "it ends early" if isinstance(error, struct.error) else str(error).split("\n")[0]
            raise UsageError(
                f"{path} is not a whole trace (after {len(self.events)} events: {cause}). Copy it again."
            ) from None
        weakref.finalize(self, os.close, self._fd)

    def _read_header(self, file: BinaryIO) -> None:
        magic, version, sector, size = _HEADER.unpack(file.read(_HEADER.size))
        if magic == _MAGIC and version > FORMAT:
            raise NewerFormat(f"{self.path} has trace format {version}. Upgrade the testbed to open it.")
        if magic != _MAGIC or not valid_geometry(size, sector):
            raise ValueError("bad header")
        self.size: int = size
        self.sector: int = sector
        self.layout = Layout()
        if version == _WITH_LAYOUT:
            self.layout = _LAYOUT.validate_json(file.read(*_LENGTH.unpack(file.read(_LENGTH.size))))
        if sum(device.size for device in self.layout.devices) not in (0, size):
            raise ValueError("its disks do not add up")

    def _read_events(self, file: BinaryIO) -> None:
        counter = _LimitCounter(self.sector)
        while True:
            number, fua, microseconds, offset, length = _EVENT.unpack(file.read(_EVENT.size))
            if number == _END:
                if offset != len(self.events) or file.read(1):
                    raise ValueError("bad end")
                return
            kind, at = EventKind(number), file.tell()
            if kind in (EventKind.MARK, EventKind.NOTE):
                if length > _JSON_BYTES:
                    raise ValueError("an oversized mark")
                counter.add(kind, offset, length)
                payload = file.read(length)
                mark = read_mark(payload) if kind == EventKind.MARK else None
                note = _read_note(payload) if kind == EventKind.NOTE else None
                self.events.append(Event(kind, microseconds, mark=mark, note=note))
                continue
            if offset + length > self.size:
                raise ValueError("a write beyond the disk")
            if kind == EventKind.FLUSH and (fua or (length and not self._are_devices(offset, length))):
                raise ValueError("a flush that writes")
            counter.add(kind, offset, length)
            if kind == EventKind.WRITE:
                file.seek(length, os.SEEK_CUR)
            self.events.append(Event(kind, microseconds, offset, length, bool(fua), at))

    def _are_devices(self, offset: int, length: int) -> bool:
        return bool(self.layout.devices) and {offset, offset + length} <= {*self.layout.starts, self.size}

    def payload(self, event: Event, start: int = 0, length: int | None = None) -> bytes:
        """Read part of what a write, zero or trim put on the disk."""
        length = event.length - start if length is None else length
        if event.kind != EventKind.WRITE:
            return bytes(length)
        return read_exactly(self._fd, event.payload_at + start, length)

    def marks(self) -> list[tuple[int, Mark]]:
        """Return each mark, with the first crash point that comes after it."""
        return [(index + 1, event.mark) for index, event in enumerate(self.events) if event.mark]

    def notes(self, source: str) -> list[tuple[int, dict[str, Any]]]:
        notes = ((index + 1, event.note) for index, event in enumerate(self.events))
        return [(cut, note.data) for cut, note in notes if note and note.source == source]
