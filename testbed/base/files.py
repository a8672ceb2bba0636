"""Reading files: their digests, and exact ranges of them."""

import errno
import hashlib
import os
from pathlib import Path

_PIECE_BYTES = 1 << 16


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_exactly(fd: int, offset: int, length: int) -> bytes:
    """Read a range, or raise. A short read of a truncated file must not be taken for a disk's content."""
    data = os.pread(fd, length, offset)
    if len(data) < length:
        raise OSError(errno.EIO, "a file was cut short while it was in use")
    return data


def next_data(fd: int, offset: int, end: int) -> int:
    """The first offset from this one that is not in a hole, or `end` if there is none."""
    try:
        return os.lseek(fd, offset, os.SEEK_DATA)
    except OSError as error:
        return end if error.errno == errno.ENXIO else offset  # a block device lacks SEEK_DATA


def is_blank(fd: int, offset: int, length: int) -> bool:
    """Whether a range holds only zeroes. Holes are not read."""
    end = offset + length
    while (offset := next_data(fd, offset, end)) < end:
        data = read_exactly(fd, offset, min(_PIECE_BYTES, end - offset))
        if data != bytes(len(data)):
            return False
        offset += len(data)
    return True
