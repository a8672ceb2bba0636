"""Reading files: their digests, and exact ranges of them."""

import errno
import hashlib
import os
from pathlib import Path


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_exactly(fd: int, offset: int, length: int) -> bytes:
    """Read a range, or raise. A short read of a truncated file must not be taken for a disk's content."""
    data = os.pread(fd, length, offset)
    if len(data) < length:
        raise OSError(errno.EIO, "a file was cut short while it was in use")
    return data
