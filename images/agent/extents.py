"""Where a file's data lies on the disk."""

from __future__ import annotations

import fcntl
import struct
from contextlib import suppress

_FIEMAP, _FIEMAP_SYNC, _LAST_OR_MERGED = 0xC020660B, 1, 0x1001


def extents_of(fd: int, origin: int | None, most: int = 64) -> list[tuple[int, int, int]]:
    """The first few that are plain data: each one's offset in the file, its place on the disk, and its length.

    `origin` is the place at which its filesystem begins, if places can be told.
    """
    plain: list[tuple[int, int, int]] = []
    offset = 0
    while origin is not None and len(plain) < most:
        found = _from(fd, offset, most)
        plain += [
            (start, origin + place, length)
            for start, place, length, flags in found
            if not flags & ~_LAST_OR_MERGED
        ]
        if len(found) < most:
            break
        offset = found[-1][0] + found[-1][2]
    return plain[:most]


def _from(fd: int, offset: int, most: int) -> list[tuple[int, int, int, int]]:
    request = struct.pack("QQIII4x", offset, (1 << 64) - 1 - offset, _FIEMAP_SYNC, 0, most)
    buffer = bytearray(request + bytes(56 * most))
    with suppress(OSError):
        fcntl.ioctl(fd, _FIEMAP, buffer)
    count = struct.unpack_from("I", buffer, 20)[0]
    return list(struct.iter_unpack("QQQ16xI12x", buffer[32 : 32 + 56 * count]))
