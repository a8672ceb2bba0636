"""Doing now what the kernel's timers would do some seconds from now: a journal commit, or write-back.

The kernel may do either at any moment, so neither changes what a correct program is promised.
"""

from __future__ import annotations

import fcntl
import os
import time
from contextlib import suppress

from agent import linux, paths

_BTRFS_IOC_START_SYNC, _BTRFS_IOC_WAIT_SYNC = 0x80089418, 0x40089416
_WRITEBACK_PERIOD = "/proc/sys/vm/dirty_writeback_centisecs"
_QUIET_LOOKS = 3
_MAX_POLLS = 200  # a workload that never rests must not stall the agent


def provoke(steps: list[str], file: bytes | None = None) -> None:
    """With a `file`, only that one has dirty data to write back."""
    mounts = (line.split() for line in linux.read("/proc/self/mounts").split("\n"))
    device, kind = next((words[0], words[2]) for words in mounts if words[1] == paths.DATA)
    for step in steps:
        with suppress(OSError):  # a timer, too, does nothing for a filesystem that has failed
            if step == "commit":
                _commit(device, kind)
            elif file:
                _write_back_file(file)
            else:
                _write_back(device)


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


def _commit(device: str, kind: str) -> None:
    """Metadata goes to the disk, and no more data than the filesystem itself insists on."""
    journaled = kind in ("xfs", "btrfs", "f2fs") or _has_jbd2(device)
    # With no journal, metadata waits in the device's own page cache.
    fd = os.open(paths.DATA if journaled else device, os.O_RDONLY)
    try:
        if kind == "btrfs":  # its fsync logs one inode, and commits nothing
            transaction = fcntl.ioctl(fd, _BTRFS_IOC_START_SYNC, bytes(8))
            fcntl.ioctl(fd, _BTRFS_IOC_WAIT_SYNC, transaction)
            return
        if journaled:
            os.fchown(fd, -1, -1)  # a new ctime puts the directory in the running transaction
        os.fsync(fd)
    finally:
        os.close(fd)


def _has_jbd2(device: str) -> bool:
    journals = os.listdir("/proc/fs/jbd2") if os.path.exists("/proc/fs/jbd2") else []
    return any(name.startswith(os.path.basename(device) + "-") for name in journals)


def _write_back_file(path: bytes) -> None:
    fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        linux.write_back(fd)
    finally:
        os.close(fd)


def _write_back(device: str) -> None:
    """A new period wakes the kernel's own flusher, which writes every dirty page and sends no flush."""
    period = int(linux.read(_WRITEBACK_PERIOD))
    for value in (period + 1, period):
        with open(_WRITEBACK_PERIOD, "w") as setting:
            setting.write(str(value))
    quiet = 0
    for _ in range(_MAX_POLLS):
        time.sleep(0.01)
        quiet = quiet + 1 if _is_quiet(device) else 0
        if quiet == _QUIET_LOOKS:
            return


def _is_quiet(device: str) -> bool:
    """The flusher cannot be waited for. It is done once nothing but the agent runs, or waits for a disk."""
    in_flight = linux.read(f"/sys/class/block/{os.path.basename(device)}/inflight").split()
    return in_flight == ["0", "0"] and "procs_running 1\nprocs_blocked 0\n" in linux.read("/proc/stat")
