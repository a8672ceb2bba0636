"""Writing files and folders so that they survive a power loss of the host.

Only the standard library is used, so that the tests can run this very file in a guest, under the testbed.
"""

import errno
import os
from pathlib import Path


def write_whole(path: Path, data: bytes) -> None:
    """Replace a file atomically and durably: after a crash it is absent, old or new, never partial."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.write_bytes(data)
        move(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def write_last(path: Path, data: bytes) -> None:
    """Sync the rest of the folder, then `write_whole`. So if this file survives a crash, the rest did."""
    for other in path.parent.iterdir():
        sync(other)
    sync(path.parent)
    write_whole(path, data)


def move(source: Path, target: Path) -> None:
    sync(source)
    source.rename(target)
    sync(target.parent)


def remove(path: Path) -> None:
    path.unlink(missing_ok=True)
    sync(path.parent)


def make_folder(path: Path, exist_ok: bool = True) -> None:
    """Create a folder and its parents. Each parent is synced, since only that makes a name durable."""
    if not path.parent.exists():
        make_folder(path.parent)
    path.mkdir(exist_ok=exist_ok)
    sync(path.parent)


def sync(path: Path) -> None:
    try:
        handle = os.open(path, os.O_RDONLY)
    except PermissionError:  # a write-only folder cannot be opened
        return
    try:
        os.fsync(handle)
    except OSError as error:
        if error.errno != errno.EINVAL:  # some network filesystems cannot sync a folder
            raise
    finally:
        os.close(handle)
