"""Locks between processes.

All are `flock`: it can be shared, it can lock a folder without adding a file to it, and it ends with its holder.
A lock lasts until its file is closed.
"""

import fcntl
from typing import IO


def take(file: IO[bytes] | int) -> bool:
    """Lock it for this holder alone. Return False at once if it has another."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def share(file: IO[bytes]) -> None:
    """Lock it along with any others who share it, so that none can `take` it."""
    fcntl.flock(file, fcntl.LOCK_SH)
