"""The disk on which a guest unpacks a tar file. It keeps a reference to each block that it finds in that file."""

import tarfile
from bisect import bisect_right
from itertools import groupby
from pathlib import Path

from testbed.disk.archive_disk import ArchiveDisk, Reference
from testbed.disk.overlay import Overlay, extents

_BLOCK = 4096
# Only so many blocks apart are looked up by their content. The others are found by following the one before.
_INDEX_STEP = 16 * _BLOCK


class FillingDisk:
    """Starts as a copy of `empty`. A block that is not found is stored, so a miss costs space and nothing else."""

    def __init__(self, empty: Overlay, archive: Path) -> None:
        self.size, self.sector = empty.size, empty.sector
        self._below = ArchiveDisk(empty.size, empty.sector, archive)
        self.disk = Overlay.over(self._below)
        for offset, data in extents(empty, empty.used(range(empty.size // empty.sector))):
            self.disk.write(offset, data)
        self._starts: list[int] = []  # of each file's data in the archive
        self._ends: list[int] = []
        self._by_hash: dict[int, int] = {}
        with tarfile.open(archive, "r:") as tar:
            for member in (member for member in tar if member.isreg() and member.size):
                self._starts.append(member.offset_data)
                self._ends.append(member.offset_data + member.size)
                for source in range(self._starts[-1], self._ends[-1], _INDEX_STEP):
                    self._by_hash.setdefault(hash(self._block_at(source).ljust(_BLOCK, b"\0")), source)

    def read(self, offset: int, length: int) -> bytes:
        return self.disk.read(offset, length)

    def write(self, offset: int, data: bytes, fua: bool = False) -> None:
        if offset % _BLOCK or len(data) % _BLOCK:
            self.disk.write(offset, data)
            return
        starts = range(0, len(data), _BLOCK)
        found = [self._refer(offset + start, data[start : start + _BLOCK]) for start in starts]
        for is_found, run in groupby(zip(found, starts, strict=True), lambda pair: pair[0]):
            blocks = [start for _, start in run]
            start, end = blocks[0], blocks[-1] + _BLOCK
            if is_found:
                self.disk.forget(offset + start, end - start)
            else:
                self.disk.write(offset + start, data[start:end])

    def zero(self, offset: int, length: int, fua: bool = False, trim: bool = False) -> None:
        self.disk.zero(offset, length)

    def flush(self, offset: int = 0, length: int = 0) -> None:
        """Do nothing: this disk has no cache."""

    def _refer(self, offset: int, block: bytes) -> bool:
        """Have the disk below hold this block, if it can."""
        if any(self._below.within(offset, _BLOCK)):
            return False
        following = [before.source + 1 for before in self._below.within(offset - 1, 1)]
        for source in (*following, self._by_hash.get(hash(block))):
            if source and (held := self._block_at(source)) and held.ljust(_BLOCK, b"\0") == block:
                self._below.add(Reference(offset, len(held), source))
                return True
        return block.count(0) == _BLOCK

    def _block_at(self, source: int) -> bytes:
        """It ends with its file."""
        end = self._ends[bisect_right(self._starts, source) - 1]
        return self._below.read_archive(source, min(_BLOCK, end - source))
