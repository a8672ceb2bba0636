"""Doing now what the kernel's timers would do some seconds from now: a journal commit, or write-back.

The kernel may do either at any moment, so neither changes what a correct program is promised.
"""

from __future__ import annotations

import os
import time
from contextlib import suppress

from agent import block_devices, linux, testdisk

_WRITEBACK_PERIOD = "/proc/sys/vm/dirty_writeback_centisecs"
_QUIET_LOOKS = 3
_MAX_POLLS = 200  # a workload that never rests must not stall the agent


def provoke(steps: list[str], file: bytes | None = None) -> None:
    """With a `file`, only that one has dirty data to write back."""
    for step in steps:
        if step == "commit":
            for volume in testdisk.mounted():
                volume.commit()
        else:
            with suppress(OSError):
                if file:
                    _write_back_file(file)
                else:
                    _write_back()


def sync(name: str, path: bytes) -> int:
    """For `testbed fix`: an fsync or fdatasync in the workload's place. Returns 0, or minus the error's number."""
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            getattr(os, name)(fd)
        finally:
            os.close(fd)
    except OSError as error:
        return -(error.errno or 1)
    return 0


def _write_back_file(path: bytes) -> None:
    fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        linux.write_back(fd)
    finally:
        os.close(fd)


def _write_back() -> None:
    """A new period wakes the kernel's own flusher, which writes every dirty page and sends no flush."""
    period = int(linux.read(_WRITEBACK_PERIOD))
    for value in (period + 1, period):
        with open(_WRITEBACK_PERIOD, "w") as setting:
            setting.write(str(value))
    quiet = 0
    for _ in range(_MAX_POLLS):
        time.sleep(0.01)
        quiet = quiet + 1 if _is_quiet() else 0
        if quiet == _QUIET_LOOKS:
            return


def _is_quiet() -> bool:
    """The flusher cannot be waited for. It is done once nothing but the agent runs, or waits for a disk."""
    are_idle = all(device.is_idle() for device in block_devices.served())
    return are_idle and "procs_running 1\nprocs_blocked 0\n" in linux.read("/proc/stat")
