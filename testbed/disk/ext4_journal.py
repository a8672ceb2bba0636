"""Where an ext4 journal lies on its disk, and which sectors of it a replay has only read ahead."""

import struct
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from testbed.base import spans
from testbed.base.limits import KiB
from testbed.base.spans import Span
from testbed.disk.overlay import ReadableDisk

_READ_AHEAD_BYTES = 128 * KiB  # from the block that replay asks for
_SUPERBLOCK, _MAGIC, _HAS_JOURNAL, _64_BIT, _EXTENT_MAGIC = 1024, 0xEF53, 0x4, 0x80, 0xF30A
_EXTENTS_IN_INODE = slice(0x28, 0x28 + 60)
_LONGEST_EXTENT, _DEEPEST_TREE = 1 << 15, 1


@dataclass(frozen=True)
class Journal:
    """A journal that is a file of its filesystem."""

    block_bytes: int
    extents: list[tuple[int, int, int]]  # the first block in the journal, the same on the disk, and how many
    start: int = 0  # the block at which replay begins, or 0 if there is nothing to replay

    def only_read_ahead(self, used: Collection[int]) -> list[Span]:
        """The bytes of the disk that a replay which used these blocks may have read, and did not use."""
        ahead = _READ_AHEAD_BYTES // self.block_bytes
        needed = spans.union((block, block) for block in {0, *used})  # block 0 is read in another way
        windows = spans.union((first, last + ahead - 1) for first, last in needed if last)
        unused = spans.subtract(windows, needed)
        return spans.union(
            ((place + first - start) * self.block_bytes, (place + last - start + 1) * self.block_bytes - 1)
            for start, place, count in self.extents
            for first, last in spans.intersect(unused, [(start, start + count - 1)])
        )

    @property
    def places(self) -> list[tuple[int, int]]:
        """The offset and length of each part, in bytes."""
        return [(place * self.block_bytes, count * self.block_bytes) for _, place, count in self.extents]


def find(disk: ReadableDisk) -> Journal | None:
    """None if the disk has no journal of its own that is mapped by extents, or is too damaged to say."""
    try:
        return _find(disk)
    except (ValueError, struct.error):
        return None


def _find(disk: ReadableDisk) -> Journal | None:
    superblock = _read(disk, _SUPERBLOCK, 1024)
    block_shift, magic, inode_bytes, features, incompatible, inode = (
        struct.unpack_from(kind, superblock, at)[0]
        for kind, at in (("<I", 0x18), ("<H", 0x38), ("<H", 0x58), ("<I", 0x5C), ("<I", 0x60), ("<I", 0xE0))
    )
    if magic != _MAGIC or not features & _HAS_JOURNAL or inode != 8 or block_shift > 2:
        return None
    block_bytes = KiB << block_shift
    first_group = _read(disk, (_SUPERBLOCK // block_bytes + 1) * block_bytes, 64)
    low, high = struct.unpack_from("<8xI28xI", first_group)
    table = (low | (high << 32 if incompatible & _64_BIT else 0)) * block_bytes
    root = _read(disk, table + (inode - 1) * inode_bytes, 128)[_EXTENTS_IN_INODE]
    extents = list(_extents(disk, root, block_bytes, _DEEPEST_TREE))
    if not extents or extents[0][0] != 0:
        return None
    (start,) = struct.unpack(">28xI", _read(disk, extents[0][1] * block_bytes, 32))
    return Journal(block_bytes, extents, start)


def _extents(
    disk: ReadableDisk, node: bytes, block_bytes: int, deepest: int
) -> Iterator[tuple[int, int, int]]:
    magic, entries, depth = struct.unpack_from("<HH2xH", node)
    if magic != _EXTENT_MAGIC or depth > deepest:
        raise ValueError("not an extent tree")
    for at in range(12, 12 * (entries + 1), 12):
        if depth:
            low, high = struct.unpack_from("<4xIH", node, at)
            child = _read(disk, (high << 32 | low) * block_bytes, block_bytes)
            yield from _extents(disk, child, block_bytes, depth - 1)
        else:
            start, count, high, low = struct.unpack_from("<IHHI", node, at)
            if not 0 < count <= _LONGEST_EXTENT:
                raise ValueError("an unwritten extent")
            yield start, high << 32 | low, count


def _read(disk: ReadableDisk, offset: int, length: int) -> bytes:
    if offset + length > disk.size:
        raise ValueError("past the end of the disk")
    head = offset % disk.sector
    return disk.read(offset - head, -(-(head + length) // disk.sector) * disk.sector)[head : head + length]
