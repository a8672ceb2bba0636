"""The system calls that Python's standard library lacks."""

import ctypes
import os

MS_RDONLY, MS_NOSUID, MS_NODEV, MS_NOEXEC = 1, 2, 4, 8
MS_REMOUNT, MS_NOATIME, MS_NODIRATIME, MS_BIND, MS_MOVE, MS_REC = 32, 1024, 2048, 4096, 8192, 16384
MS_PRIVATE, MS_RELATIME, MS_STRICTATIME = 1 << 18, 1 << 21, 1 << 24
CLONE_NEWNS, CLONE_NEWUTS, CLONE_NEWIPC = 0x20000, 0x4000000, 0x8000000
CLONE_NEWPID, CLONE_NEWNET = 0x20000000, 0x40000000

_libc = ctypes.CDLL(None, use_errno=True)


def _checked(result: int, what: str) -> None:
    if result:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number), what)


def mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    arguments = source.encode(), target.encode(), kind.encode(), ctypes.c_ulong(flags), options.encode()
    _checked(_libc.mount(*arguments), target)


def unmount(target: str) -> None:
    _checked(_libc.umount2(target.encode(), 0), target)


def swapoff(path: bytes) -> None:
    _checked(_libc.swapoff(path), "swapoff")


def unshare(flags: int) -> None:
    _checked(_libc.unshare(flags), "unshare")


def setns(fd: int) -> None:
    _checked(_libc.setns(fd, 0), "setns")


def syncfs(fd: int) -> None:
    _checked(_libc.syncfs(fd), "syncfs")


def write_back(fd: int) -> None:
    """Write a file's dirty pages and wait for them, as the kernel's flusher would. It sends no flush."""
    wait_write_wait = 7
    _checked(
        _libc.sync_file_range(fd, ctypes.c_int64(0), ctypes.c_int64(0), wait_write_wait), "sync_file_range"
    )


def read(path: str) -> str:
    with open(path, "rb", 0) as file:
        return file.read().decode().strip()
