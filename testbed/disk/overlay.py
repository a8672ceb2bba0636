"""Sparse disks in temporary files, and the format in which they are saved."""

import gzip
import os
import struct
import tempfile
import weakref
import zlib
from collections.abc import Collection, Iterator
from itertools import groupby
from pathlib import Path
from typing import BinaryIO, Protocol, runtime_checkable

from testbed.base import limits, spans
from testbed.base.files import read_exactly
from testbed.base.limits import valid_geometry
from testbed.disk.archive_disk import ArchiveDisk, Reference
from testbed.errors import Inconclusive, NewerFormat, UsageError

_MAGIC = b"PLTDISK\n"
_PLAIN, _WITH_ARCHIVE = 1, 2  # the formats
_HEADER = struct.Struct("<8sIIQ")  # magic, format, sector, size
_EXTENT = struct.Struct("<QI")  # offset, length; length 0 ends the file
_ARCHIVE = struct.Struct("<32sQ")  # the SHA-256 digest that names it, and the number of references
_REFERENCE = struct.Struct("<QQQ")
_EXTENT_BYTES = limits.MiB


class ReadableDisk(Protocol):
    """Anything that can be read as a disk. `size` and `sector` are in bytes."""

    size: int
    sector: int

    def read(self, offset: int, length: int) -> bytes: ...


@runtime_checkable
class Layered(Protocol):
    """A disk that can say where it differs from what is at the bottom of it, so that it can be saved."""

    def changes(self) -> tuple[ArchiveDisk | None, set[int]]: ...


class Scratch:
    """An unnamed temporary file, which keeps data out of memory and leaves nothing behind."""

    def __init__(self) -> None:
        with tempfile.TemporaryFile() as file:
            self._fd = os.dup(file.fileno())
        weakref.finalize(self, os.close, self._fd)
        self.end = 0

    def read(self, offset: int, length: int) -> bytes:
        return read_exactly(self._fd, offset, length)

    def write(self, offset: int, data: bytes | memoryview) -> None:
        if offset + len(data) > limits.SCRATCH_BYTES:
            raise Inconclusive(f"the guest wrote over {limits.SCRATCH_BYTES >> 30} GiB. Use less data.")
        view = memoryview(data)
        while view:
            written = os.pwrite(self._fd, view, offset)
            view, offset = view[written:], offset + written
        self.end = max(self.end, offset)

    def append(self, data: bytes | memoryview) -> int:
        offset = self.end
        self.write(offset, data)
        return offset


class Overlay:
    """A copy-on-write disk: it stores what is written, and reads the rest from `below`, or as zeroes."""

    def __init__(self, size: int, sector: int, below: ReadableDisk | None = None) -> None:
        self.size, self.sector = size, sector
        self._below = below
        self._scratch = Scratch()
        self._slots: dict[int, int] = {}  # sector number -> offset in the scratch file
        self._zeroed: list[spans.Span] = []  # sectors that read as zeroes, unless they have a slot

    @classmethod
    def over(cls, below: ReadableDisk) -> "Overlay":
        return cls(below.size, below.sector, below)

    def read(self, offset: int, length: int) -> bytes:
        first, end = offset // self.sector, -(-(offset + length) // self.sector)
        parts = []
        for held, run in groupby(range(first, end), self._slots.__contains__):
            numbers = list(run)
            if held:
                parts += [self._scratch.read(self._slots[number], self.sector) for number in numbers]
            else:
                parts.append(self._read_below(numbers[0], numbers[-1]))
        start = offset - first * self.sector
        return b"".join(parts)[start : start + length]

    def _read_below(self, first: int, last: int) -> bytes:
        sector = self.sector
        if self._below and not self._zeroed:
            return self._below.read(first * sector, (last + 1 - first) * sector)
        data = bytearray((last + 1 - first) * sector)
        if self._below:
            for a, b in spans.subtract([(first, last)], self._zeroed):
                seen = self._below.read(a * sector, (b + 1 - a) * sector)
                data[(a - first) * sector : (b + 1 - first) * sector] = seen
        return bytes(data)

    def write(self, offset: int, data: bytes, fua: bool = False) -> None:
        sector = self.sector
        if head := offset % sector:
            offset -= head
            data = self.read(offset, head) + data
        if short := -len(data) % sector:
            data += self.read(offset + len(data), short)
        first, view = offset // sector, memoryview(data)
        for held, run in groupby(range(first, first + len(data) // sector), self._slots.__contains__):
            numbers = list(run)
            chunk = view[(numbers[0] - first) * sector : (numbers[-1] + 1 - first) * sector]
            if held:
                for index, number in enumerate(numbers):
                    self._scratch.write(self._slots[number], chunk[index * sector : (index + 1) * sector])
            else:
                at = self._scratch.append(chunk)
                self._slots.update(zip(numbers, range(at, at + len(chunk), sector), strict=True))

    def zero(self, offset: int, length: int, fua: bool = False, trim: bool = False) -> None:
        first, end = -(-offset // self.sector), (offset + length) // self.sector
        if first >= end:
            self.write(offset, bytes(length))
            return
        for a, b in ((offset, first * self.sector), (end * self.sector, offset + length)):
            if a < b:
                self.write(a, bytes(b - a))
        for number in among(self._slots, range(first, end)):
            del self._slots[number]
        if self._below:
            self._zeroed = spans.union([*self._zeroed, (first, end - 1)])

    def forget(self, offset: int, length: int) -> None:
        """Have these whole sectors read from below again."""
        sectors = range(offset // self.sector, (offset + length) // self.sector)
        for number in among(self._slots, sectors):
            del self._slots[number]
        self._zeroed = spans.subtract(self._zeroed, [(sectors[0], sectors[-1])])

    @property
    def own(self) -> list[spans.Span]:
        """The sectors that it does not take from below."""
        return spans.union([*self._zeroed, *((number, number) for number in list(self._slots))])

    def flush(self, offset: int = 0, length: int = 0) -> None:
        """Do nothing: an overlay has no cache, and flushes matter only in a trace."""

    def used(self, within: range) -> set[int]:
        """Return the sectors that may hold anything but zeroes, in this overlay or those below it."""
        below = self._below.used(within) if isinstance(self._below, Overlay | ArchiveDisk) else set()
        return {n for n in below if not spans.contains(self._zeroed, n)} | set(among(self._slots, within))

    def save(self, path: Path) -> None:
        """Data that lies in an archive is not copied: the file refers to it."""
        bottom, changed = self.changes()
        with path.open("wb") as raw, gzip.GzipFile("", "wb", 1, raw, mtime=0) as file:
            file.write(_HEADER.pack(_MAGIC, _WITH_ARCHIVE if bottom else _PLAIN, self.sector, self.size))
            if bottom:
                file.write(_ARCHIVE.pack(bytes.fromhex(bottom.archive.stem), len(bottom.references)))
                file.write(b"".join(_REFERENCE.pack(*one) for one in bottom.references))
            for offset, data in extents(self, changed, with_zeroes=bool(bottom)):
                file.write(_EXTENT.pack(offset, len(data)) + data)
            file.write(_EXTENT.pack(0, 0))

    def changes(self) -> tuple[ArchiveDisk | None, set[int]]:
        """The archive's disk at the bottom, if there is one; and the sectors that may differ from it, or from zero."""
        below = self._below
        bottom, changed = below.changes() if isinstance(below, Layered) else (None, set[int]())
        bottom = below if isinstance(below, ArchiveDisk) else bottom
        if bottom:
            changed.update(*(bottom.used(range(first, last + 1)) for first, last in self._zeroed))
        return bottom, changed | self._slots.keys()

    @classmethod
    def load(cls, path: Path, archives: Path | None = None) -> "Overlay":
        """`archives` is the folder that has the tar file, if this disk refers to one."""
        try:
            with gzip.open(path) as file:
                magic, version, sector, size = _HEADER.unpack(file.read(_HEADER.size))
                if magic == _MAGIC and version > _WITH_ARCHIVE:
                    raise NewerFormat(f"{path} has disk format {version}. Upgrade the testbed to open it.")
                if magic != _MAGIC or not valid_geometry(size, sector):
                    raise ValueError("bad header")
                bottom = _read_references(file, size, sector, archives) if version == _WITH_ARCHIVE else None
                overlay = cls(size, sector, bottom)
                while (extent := _EXTENT.unpack(file.read(_EXTENT.size)))[1]:
                    offset, length = extent
                    if length > _EXTENT_BYTES or offset + length > size:
                        raise ValueError("bad extent")
                    overlay.write(offset, file.read(length))
                if file.read(1):  # reaching the end also makes gzip test its checksum
                    raise ValueError("bad end")
                return overlay
        except (FileNotFoundError, gzip.BadGzipFile, EOFError, ValueError, struct.error, zlib.error) as error:
            raise UsageError(f"{path} is not a whole saved disk ({error}). Copy it again.") from None


def _read_references(file: gzip.GzipFile, size: int, sector: int, archives: Path | None) -> ArchiveDisk:
    digest, count = _ARCHIVE.unpack(file.read(_ARCHIVE.size))
    name = f"{digest.hex()}.tar"
    if not archives or not (archives / name).is_file():
        raise UsageError(
            f"{file.name} needs its run's [workload] data, in files/{name}. Keep it in the whole run folder; "
            "`testbed trace export` makes a copy that stands alone."
        )
    disk, end, archive_size = ArchiveDisk(size, sector, archives / name), 0, (archives / name).stat().st_size
    for _ in range(count):
        one = Reference(*_REFERENCE.unpack(file.read(_REFERENCE.size)))
        if not end <= one.offset < one.offset + one.length <= size or one.source + one.length > archive_size:
            raise ValueError(f"it refers to data that files/{name} lacks")
        disk.add(one)
        end = one.offset + one.length
    return disk


def among(table: Collection[int], within: range) -> list[int]:
    """Return the keys that lie in a range. It scans the smaller of the two: a trim may span a terabyte."""
    return (
        [n for n in within if n in table] if len(within) < len(table) else [n for n in table if n in within]
    )


def extents(disk: ReadableDisk, sectors: set[int], with_zeroes: bool = False) -> Iterator[tuple[int, bytes]]:
    """Yield the offset and data of each run of these sectors, in order. Runs of only zeroes are left out."""
    step = _EXTENT_BYTES // disk.sector
    for first, last in spans.union((number, number) for number in sectors):
        for start in range(first, last + 1, step):
            data = disk.read(start * disk.sector, min(step, last + 1 - start) * disk.sector)
            if with_zeroes or data.count(0) != len(data):
                yield start * disk.sector, data


def write_image(disk: ReadableDisk, used: set[int], part: range, file: BinaryIO) -> None:
    """These bytes of a disk, as a sparse raw image. Only the sectors in `used` may hold anything but zeroes."""
    file.truncate(len(part))
    for offset, data in extents(disk, {sector for sector in used if sector * disk.sector in part}):
        file.seek(offset - part.start)
        file.write(data)
