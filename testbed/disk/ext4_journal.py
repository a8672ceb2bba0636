"""Where an ext4 journal lies on its disk, and which sectors of it a replay has only read ahead."""

import struct
from collections.abc import Collection
from dataclasses import dataclass

from testbed.base import spans
from testbed.base.limits import KiB
from testbed.base.spans import Span
from testbed.disk.ext4 import Ext4
from testbed.disk.overlay import ReadableDisk

_READ_AHEAD_BYTES = 128 * KiB  # from the block that replay asks for
_INODE, _DEEPEST_TREE = 8, 1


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
    layout = Ext4(disk)
    extents = layout.extents(_INODE, _DEEPEST_TREE) if layout.journal_inode == _INODE else []
    if not extents or extents[0].start != 0 or not all(extent.is_written for extent in extents):
        return None
    (start,) = struct.unpack(">28xI", layout.read(extents[0].place * layout.block_bytes, 32))
    return Journal(layout.block_bytes, [extent[:3] for extent in extents], start)
