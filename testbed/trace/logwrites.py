"""The log format of Linux's dm-log-writes target, which QEMU's blklogwrites driver shares.

A superblock, then for each entry one sector of header and its data. The log knows neither the disk's size nor
what it held before. It is not trusted: every count in it is checked against the file before it is used.
"""

import os
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from testbed.base import limits, spans, text
from testbed.errors import UsageError
from testbed.trace import marks
from testbed.trace.format import Event, EventKind, Trace, WritableDisk
from testbed.trace.marks import Mark

MAGIC, VERSION = 0x6A736677736872, 1
FLUSH, FUA, DISCARD, MARK, METADATA = 1, 2, 4, 8, 16
END_MARK = "dm-log-writes-end"

_SUPER = struct.Struct("<QQQI")  # magic, version, entries, sector size
_ENTRY = struct.Struct("<QQQQ")  # sector, sector count, flags, length of a mark's text
_SECTOR = 512  # of the logs that are written here
_MAX_MARK_BYTES = _SECTOR - _ENTRY.size - 1
_CHUNK_BYTES = 32 * limits.MiB  # a longer write is split, to bound memory


@dataclass(frozen=True, slots=True)
class Entry:
    """One entry of a log: a write, discard, flush or mark. Its data starts at offset `data_at`."""

    flags: int
    offset: int
    length: int
    data_at: int
    text: str

    @property
    def stored(self) -> int:
        """The number of data bytes that follow the entry's header."""
        return 0 if self.flags & DISCARD else self.length


class Log:
    """A reader of a dm-log-writes log. It validates every header before any data is read."""

    def __init__(self, file: BinaryIO, disk_size: int) -> None:
        self._file, self._disk_size = file, disk_size
        self._end = file.seek(0, os.SEEK_END)
        self._sector, self._count = self._superblock()
        if sum(entry.stored for entry in self.entries()) > limits.TRACE_BYTES:
            raise self._import_error(
                f"it writes over {limits.TRACE_BYTES >> 30} GiB", "Log a shorter workload."
            )

    def entries(self) -> Iterator[Entry]:
        at = self._sector
        for number in range(1, self._count + 1):
            entry = self._entry(at, f"entry {number:,} of {self._count:,}")
            yield entry
            at = entry.data_at + entry.stored

    def apply(self, entry: Entry, disk: WritableDisk) -> None:
        if entry.flags & FLUSH:  # the flush comes before the entry's own data
            disk.flush()
        fua = bool(entry.flags & FUA)
        if entry.flags & DISCARD and entry.length:
            disk.zero(entry.offset, entry.length, fua, trim=True)
        for start in range(0, entry.stored, _CHUNK_BYTES):
            data = self._read(
                entry.data_at + start, min(_CHUNK_BYTES, entry.stored - start), "an entry's data"
            )
            if data.count(0) == len(data):
                disk.zero(entry.offset + start, len(data), fua)
            else:
                disk.write(entry.offset + start, data, fua)

    def _superblock(self) -> tuple[int, int]:
        magic, version, count, sector = _SUPER.unpack(self._read(0, _SUPER.size, "the superblock"))
        if magic != MAGIC:
            raise self._import_error(
                "it does not start with a log's superblock",
                "Give the log device, not the logged one, once its producer has closed it.",
            )
        if version != VERSION:
            raise self._import_error(f"it has version {version}, and only version {VERSION} is known")
        if sector.bit_count() != 1 or not 512 <= sector <= 8 * limits.MiB:
            raise self._import_error(
                f"its sector size, {sector}, is not a power of two from 512 bytes to 8 MiB"
            )
        if count >= self._end // sector:
            raise self._import_error(f"it is truncated: {count:,} entries do not fit in {self._end:,} bytes")
        if count > limits.TRACE_EVENTS // 2:  # an entry may be a flush and a write
            raise self._import_error(
                f"it has over {limits.TRACE_EVENTS // 2:,} entries", "Log a shorter workload."
            )
        return sector, count

    def _entry(self, at: int, name: str) -> Entry:
        sector, count, flags, text_length = _ENTRY.unpack(self._read(at, _ENTRY.size, name))
        if flags >= 2 * METADATA:
            raise self._import_error(f"{name} has unknown flags, {flags:#x}")
        if not flags and not count:
            raise self._import_error(f"{name} is blank")
        mark_text = ""
        if flags & MARK:
            if count or flags != MARK or text_length > min(self._sector - _ENTRY.size, limits.MARK_BYTES):
                raise self._import_error(f"{name} is a malformed mark")
            mark_text = text.decode(self._read(at + _ENTRY.size, text_length, name).partition(b"\0")[0])
        entry = Entry(flags, sector * self._sector, count * self._sector, at + self._sector, mark_text)
        if count and entry.offset + entry.length > self._disk_size:
            raise self._import_error(
                f"{name} ends at byte {entry.offset + entry.length:,} of a disk of {self._disk_size:,}",
                "Give a base disk as large as the one that was logged.",
            )
        if entry.data_at + entry.stored > self._end:
            raise self._import_error(f"it is truncated, inside {name}")
        return entry

    def _read(self, at: int, length: int, name: str) -> bytes:
        data = os.pread(self._file.fileno(), length, at)
        if len(data) < length:
            raise self._import_error(f"it is truncated, inside {name}")
        return data

    def _import_error(self, cause: str, advice: str = "Copy it again, whole.") -> UsageError:
        return UsageError(f"cannot import {self._file.name}: {cause}. {advice}")


def mark_of(line: str) -> Mark:
    """Convert a log's mark to ours. Text that the `mark` command would refuse becomes a named point."""
    try:
        return marks.parse(line.encode())
    except ValueError:
        return Mark("point", "_".join(line.split()) or "_")


def text_of(mark: Mark) -> str:
    if mark.verb == "point":
        return mark.key
    label = ["--evidence", mark.evidence] if mark.evidence else []
    return " ".join([mark.verb, *label, mark.key, "--deleted" if mark.value is None else mark.value]).rstrip()


class _Writer:
    def __init__(self, file: BinaryIO, trace: Trace) -> None:
        self._file, self._trace = file, trace
        self.entries = self.shortened = 0
        file.seek(_SECTOR)

    def header(self, flags: int, offset: int = 0, length: int = 0, line: bytes = b"") -> None:
        if offset % _SECTOR or length % _SECTOR:
            raise UsageError(f"{self._trace.path} writes part of a sector, which a log cannot hold.")
        header = _ENTRY.pack(offset // _SECTOR, length // _SECTOR, flags, len(line)) + line
        self._file.write(header.ljust(_SECTOR, b"\0"))
        self.entries += 1

    def mark(self, line: str) -> None:
        data = line.encode(errors="backslashreplace").replace(b"\0", b"\\x00")
        if len(data) > _MAX_MARK_BYTES:
            # Without the prefix, an import would take the truncated value for the record's real one.
            data = (b"shortened:" + data)[:_MAX_MARK_BYTES]
            self.shortened += 1
        self.header(MARK, line=data)

    def write(self, event: Event, first: int, last: int) -> None:
        """Log the part of an event that covers the disk's bytes `first` to `last`."""
        flags = FUA if event.fua else 0
        if event.kind == EventKind.TRIM:
            self.header(flags | DISCARD, first, last + 1 - first)
            return
        for offset in range(first, last + 1, _CHUNK_BYTES):
            length = min(_CHUNK_BYTES, last + 1 - offset)
            self.header(flags, offset, length)
            if event.kind == EventKind.WRITE:
                self._file.write(self._trace.payload(event, offset - event.offset, length))
            else:
                self._file.seek(length, os.SEEK_CUR)

    def write_pending(self, writes: list[Event]) -> None:
        """Log the non-FUA writes among these, and empty the list.

        FUA writes are in the log already, so the bytes that a later one covers are left out.
        """
        fua_spans: list[spans.Span] = []
        parts = []
        for event in reversed(writes):
            whole = event.offset, event.offset + event.length - 1
            if event.fua:
                fua_spans = spans.union([*fua_spans, whole])
            else:
                parts += [(event, *part) for part in reversed(spans.subtract([whole], fua_spans))]
        for event, first, last in reversed(parts):
            self.write(event, first, last)
        writes.clear()


def write_log(trace: Trace, path: Path) -> tuple[int, int]:
    """Write a trace as a log. Return the counts of entries and of shortened marks.

    The order is the kernel's: a plain write is logged at the next flush, after any marks and FUA writes in
    between. So replaying up to a mark gives only what was durable then.
    """
    with path.open("wb") as file:
        log = _Writer(file, trace)
        since_flush: list[Event] = []
        for event in trace.events:
            if event.mark:
                log.mark(text_of(event.mark))
            elif event.kind == EventKind.FLUSH:
                log.write_pending(since_flush)
                log.header(FLUSH)
            elif event.writes and event.length:
                since_flush.append(event)
                if event.fua:
                    log.write(event, event.offset, event.offset + event.length - 1)
        log.write_pending(since_flush)
        log.mark(END_MARK)
        file.seek(0)
        file.write(_SUPER.pack(MAGIC, VERSION, log.entries, _SECTOR))
    return log.entries, log.shortened
