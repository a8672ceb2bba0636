"""The log format of Linux's dm-log-writes target, which QEMU's blklogwrites driver shares.

A superblock, then for each entry one sector of header and its data. The log knows neither the disk's size nor
what it held before. It is not trusted: every count in it is checked against the file before it is used.
"""

import os
import struct
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from testbed.base import limits, spans, text
from testbed.base.files import is_blank
from testbed.errors import UsageError
from testbed.trace import log_marks
from testbed.trace.format import Event, EventKind, Trace, WritableDisk
from testbed.trace.marks import Mark

MAGIC, VERSION = 0x6A736677736872, 1
FLUSH, FUA, DISCARD, MARK, METADATA = 1, 2, 4, 8, 16
END_MARK = "dm-log-writes-end"

_SUPER = struct.Struct("<QQQI")  # magic, version, entries, sector size
_ENTRY = struct.Struct("<QQQQ")  # sector, sector count, flags, length of a mark's text
_SECTOR = 512  # of the logs that are written here
_CHUNK_BYTES = 32 * limits.MiB  # a longer write is split, to bound memory
_DISCARD_BYTES = 128 * limits.MiB  # where replay-log must write the zeroes itself, it skips a longer discard
_TAIL_BYTES = 64 * limits.MiB  # searched for uncounted entries, whose writes may have landed in any order
_RECORD_AGAIN = "Record it again on a blank log, and end with `dmsetup remove`, or let QEMU exit."


def _cut_length(sector: int) -> int:
    """The length to which the kernel cuts a mark, with no sign that it did."""
    return sector - _ENTRY.size - 1


@dataclass(frozen=True, slots=True)
class Entry:
    """One entry of a log: a write, discard, flush or mark. Its data starts at offset `data_at`."""

    flags: int
    offset: int
    length: int
    data_at: int
    text: str = ""
    mark: Mark | None = None
    cut: bool = False  # the mark fills its sector, so it may have been longer

    @property
    def closes(self) -> bool:
        """Whether it is the mark that the kernel logs last, when its target is removed."""
        return self.text == END_MARK

    @property
    def stored(self) -> int:
        """The number of data bytes that follow the entry's header."""
        return 0 if self.flags & DISCARD else self.length

    @property
    def end(self) -> int:
        """The offset in the log of the next entry."""
        return self.data_at + self.stored


class Log:
    """A reader of a dm-log-writes log. It validates every header before any data is read."""

    def __init__(self, file: BinaryIO, disk_size: int) -> None:
        self._file, self._disk_size = file, disk_size
        self._end = file.seek(0, os.SEEK_END)
        self._sector, self._count = self._superblock()
        last = deque(self.entries(), maxlen=1)
        self._require_whole(last[0] if last else None)

    def entries(self) -> Iterator[Entry]:
        at = self._sector
        for number in range(1, self._count + 1):
            entry = self._entry(at, f"entry {number:,} of {self._count:,}")
            yield entry
            at = entry.end

    def mark_of(self, entry: Entry) -> Mark | None:
        """The entry's mark, to put in a trace. A record that may have lost its end is refused."""
        if entry.cut and log_marks.is_of_record(entry.text):
            length = _cut_length(self._sector)
            raise self._import_error(
                f"the mark {text.quoted(entry.text)} reaches {length:,} bytes, where the kernel cuts a mark",
                "Record it again with shorter marks: mark a digest of a long value.",
            )
        return entry.mark

    def apply(self, entry: Entry, disk: WritableDisk) -> None:
        if entry.flags & FLUSH:  # the flush comes before the entry's own data
            disk.flush()
        fua = bool(entry.flags & FUA)
        if entry.flags & DISCARD and entry.length:
            disk.zero(entry.offset, entry.length, fua, trim=True)
        for start in range(0, entry.stored, _CHUNK_BYTES):
            at, length = entry.data_at + start, min(_CHUNK_BYTES, entry.stored - start)
            if is_blank(self._file.fileno(), at, length):
                disk.zero(entry.offset + start, length, fua)
            else:
                disk.write(entry.offset + start, self._read(at, length, "an entry's data"), fua)

    def _require_whole(self, last: Entry | None) -> None:
        """Refuse a log that may go on past its count, which lags: the kernel updates it at a FUA write or a
        mark, and QEMU at a flush.

        Uncounted entries are never read in their place. Entries have no checksum or serial number, so a whole
        one looks the same as a torn one, or as one from an earlier use of the device.
        """
        end, flags = (last.end, last.flags) if last else (self._sector, 0)
        if last and last.closes:
            goes_on = self._was_appended_to(end)
        else:
            goes_on = not is_blank(self._file.fileno(), end, min(_TAIL_BYTES, self._end - end))
        if goes_on:
            advice = _RECORD_AGAIN
            if not flags & (FUA | MARK):  # QEMU does not clear a file that it uses again
                advice += f" If QEMU did exit, the rest is an older log: import only the first {end:,} bytes."
            raise self._import_error(
                f"it goes on after entry {self._count:,}, the last that its superblock counts, "
                "as it does when its producer is killed",
                advice,
            )
        if flags & FUA:  # the kernel does not wait for an entry's data before it writes the count
            raise self._import_error(
                f"the kernel never closed it, so its last write may be torn (it lacks the mark {END_MARK})",
                _RECORD_AGAIN,
            )

    def _was_appended_to(self, at: int) -> bool:
        """Whether QEMU went on from a closing mark, and was killed before it counted what it added.

        Its entries then run to the end of the file. An older log of the kernel's reaches a mark or unused space.
        """
        start = at
        while at < self._end:
            header = os.pread(self._file.fileno(), _SECTOR, at).ljust(_SECTOR, b"\0")
            sector, count, flags, _ = _ENTRY.unpack_from(header)
            is_qemus = flags == FLUSH or (flags in (0, DISCARD) and count)
            if (
                not is_qemus
                or any(header[_ENTRY.size :])
                or (sector + count) * self._sector > self._disk_size
            ):
                return False
            at += self._sector * (1 if flags == DISCARD else 1 + count)
        return at > start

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
        header = self._read(at, _SECTOR, name)
        sector, count, flags, text_length = _ENTRY.unpack_from(header)
        if flags >= 2 * METADATA:
            raise self._import_error(f"{name} has unknown flags, {flags:#x}")
        if not flags and not count:
            raise self._import_error(f"{name} is blank")
        if flags & MARK:
            if count or flags != MARK or text_length > min(self._sector - _ENTRY.size, limits.MARK_BYTES):
                raise self._import_error(f"{name} is a malformed mark")
            entry = self._mark(self._read(at + _ENTRY.size, text_length, name), at, name)
        elif header[_ENTRY.size :].strip(b"\0"):
            raise self._import_error(
                f"{name} is not a header, so the superblock may be that of an older log", _RECORD_AGAIN
            )
        else:
            entry = Entry(flags, sector * self._sector, count * self._sector, at + self._sector)
        if count and entry.offset + entry.length > self._disk_size:
            raise self._import_error(
                f"{name} ends at byte {entry.offset + entry.length:,} of a disk of {self._disk_size:,}",
                "Give a base disk as large as the one that was logged.",
            )
        if entry.end > self._end:
            raise self._import_error(f"it is truncated, inside {name}")
        return entry

    def _mark(self, data: bytes, at: int, name: str) -> Entry:
        try:
            mark = log_marks.decode(data)
        except ValueError:
            raise self._import_error(f"{name} is a malformed mark") from None
        cut = len(data.rstrip(b"\0")) >= _cut_length(self._sector)
        return Entry(MARK, 0, 0, at + self._sector, log_marks.text_in(data), mark, cut)

    def _read(self, at: int, length: int, name: str) -> bytes:
        data = os.pread(self._file.fileno(), length, at)
        if len(data) < length:
            raise self._import_error(f"it is truncated, inside {name}")
        return data

    def _import_error(self, cause: str, advice: str = "Copy it again, whole.") -> UsageError:
        return UsageError(f"cannot import {self._file.name}: {cause}. {advice}")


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

    def mark(self, mark: Mark) -> None:
        data, length = log_marks.encode(mark), _cut_length(_SECTOR)
        if len(data) >= length:
            # The prefix makes it a point, so that an import does not refuse the whole log.
            data = (b"shortened:" + data.replace(b"\0", b" "))[:length]
            self.shortened += 1
        self.header(MARK, line=data)

    def write(self, event: Event, first: int, last: int) -> None:
        """Log the part of an event that covers the disk's bytes `first` to `last`."""
        flags = FUA if event.fua else 0
        if event.kind == EventKind.TRIM:
            for offset in range(first, last + 1, _DISCARD_BYTES):
                self.header(flags | DISCARD, offset, min(_DISCARD_BYTES, last + 1 - offset))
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
                log.mark(event.mark)
            elif event.kind == EventKind.FLUSH:
                log.write_pending(since_flush)
                log.header(FLUSH)
            elif event.writes and event.length:
                since_flush.append(event)
                if event.fua:
                    log.write(event, event.offset, event.offset + event.length - 1)
        log.write_pending(since_flush)
        log.mark(Mark("point", END_MARK))
        file.seek(0)
        file.write(_SUPER.pack(MAGIC, VERSION, log.entries, _SECTOR))
    return log.entries, log.shortened
