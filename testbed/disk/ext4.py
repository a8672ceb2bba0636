"""Where an inode and its data lie on an ext4 disk. Anything unexpected raises ValueError or struct.error."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from testbed.base.limits import KiB
from testbed.disk.overlay import ReadableDisk

_SUPERBLOCK, _MAGIC, _HAS_JOURNAL, _64_BIT, _EXTENT_MAGIC = 1024, 0xEF53, 0x4, 0x80, 0xF30A
_EXTENTS_IN_INODE = slice(0x28, 0x28 + 60)
_LONGEST_EXTENT = 1 << 15


class Extent(NamedTuple):
    """Blocks that follow one another both in a file and on the disk."""

    start: int  # in the file
    place: int  # on the disk
    blocks: int
    is_written: bool  # if not, they read as zeroes, and the disk is not asked


class Ext4:
    """One filesystem's layout."""

    def __init__(self, disk: ReadableDisk) -> None:
        self._disk = disk
        superblock = self.read(_SUPERBLOCK, 1024)
        shift, self._inodes_per_group, features, incompatible, journal = (
            struct.unpack_from("<I", superblock, at)[0] for at in (0x18, 0x28, 0x5C, 0x60, 0xE0)
        )
        magic, self._inode_bytes, group_bytes = (
            struct.unpack_from("<H", superblock, at)[0] for at in (0x38, 0x58, 0xFE)
        )
        if magic != _MAGIC or shift > 2 or not self._inodes_per_group:
            raise ValueError("not ext4")
        self.block_bytes: int = KiB << shift
        self.journal_inode: int = journal if features & _HAS_JOURNAL else 0
        self._group_bytes = group_bytes if incompatible & _64_BIT else 32

    def inode_offset(self, inode: int) -> int:
        group, index = divmod(inode - 1, self._inodes_per_group)
        groups = (_SUPERBLOCK // self.block_bytes + 1) * self.block_bytes
        low, high = struct.unpack_from("<8xI28xI", self.read(groups + group * self._group_bytes, 64))
        table = low | (high << 32 if self._group_bytes > 32 else 0)
        return int(table * self.block_bytes + index * self._inode_bytes)

    def extents(self, inode: int, deepest: int) -> list[Extent]:
        """`deepest` bounds the work on a damaged disk."""
        return list(self._extents(self.read(self.inode_offset(inode), 128)[_EXTENTS_IN_INODE], deepest))

    def read(self, offset: int, length: int) -> bytes:
        disk = self._disk
        if not 0 <= offset <= disk.size - length:
            raise ValueError("past the end of the disk")
        head = offset % disk.sector
        return disk.read(offset - head, -(-(head + length) // disk.sector) * disk.sector)[
            head : head + length
        ]

    def _extents(self, node: bytes, deepest: int) -> Iterator[Extent]:
        magic, entries, depth = struct.unpack_from("<HH2xH", node)
        if magic != _EXTENT_MAGIC or depth > deepest:
            raise ValueError("not an extent tree")
        for at in range(12, 12 * (entries + 1), 12):
            if depth:
                low, high = struct.unpack_from("<4xIH", node, at)
                yield from self._extents(
                    self.read((high << 32 | low) * self.block_bytes, self.block_bytes), depth - 1
                )
            else:
                start, count, high, low = struct.unpack_from("<IHHI", node, at)
                is_written = 0 < count <= _LONGEST_EXTENT
                yield Extent(
                    start, high << 32 | low, count if is_written else count % _LONGEST_EXTENT, is_written
                )
