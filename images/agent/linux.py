"""The system calls that Python's standard library lacks."""

import ctypes
import os

MS_RDONLY, MS_NOSUID, MS_NODEV, MS_NOEXEC = 1, 2, 4, 8
MS_SYNCHRONOUS, MS_DIRSYNC, MS_LAZYTIME = 16, 128, 1 << 25
MS_REMOUNT, MS_NOATIME, MS_NODIRATIME, MS_BIND, MS_MOVE, MS_REC = 32, 1024, 2048, 4096, 8192, 16384
MS_PRIVATE, MS_SLAVE, MS_SHARED, MS_RELATIME, MS_STRICTATIME = 1 << 18, 1 << 19, 1 << 20, 1 << 21, 1 << 24
MNT_DETACH = 2
CLONE_NEWNS, CLONE_NEWUTS, CLONE_NEWIPC = 0x20000, 0x4000000, 0x8000000
CLONE_NEWPID, CLONE_NEWNET = 0x20000000, 0x40000000

libc = ctypes.CDLL(None, use_errno=True)


def checked(result: int, what: str) -> None:
    if result:
        number = ctypes.get_errno()
        raise OSError(number, os.strerror(number), what)


def mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    arguments = source.encode(), target.encode(), kind.encode(), ctypes.c_ulong(flags), options.encode()
    checked(libc.mount(*arguments), target)


def unmount(target: str, flags: int = 0) -> None:
    checked(libc.umount2(target.encode(), flags), target)


def swapoff(path: bytes) -> None:
    checked(libc.swapoff(path), "swapoff")


def unshare(flags: int) -> None:
    checked(libc.unshare(flags), "unshare")


def setns(fd: int) -> None:
    checked(libc.setns(fd, 0), "setns")


def syncfs(fd: int) -> None:
    checked(libc.syncfs(fd), "syncfs")


def write_back(fd: int, offset: int = 0, length: int = 0, flags: int = 7) -> None:
    """By default it writes all of a file's dirty pages and waits, as the kernel's flusher would. It sends no flush."""
    checked(
        libc.sync_file_range(fd, ctypes.c_int64(offset), ctypes.c_int64(length), flags), "sync_file_range"
    )


def read(path: str) -> str:
    with open(path, "rb", 0) as file:
        return file.read().decode().strip()
