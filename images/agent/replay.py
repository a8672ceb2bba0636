"""Making a workload's recorded calls again. The host names each file by a number; see testbed/syscalls/replay.py."""

from __future__ import annotations

import ctypes
import fcntl
import mmap
import os
import stat
import struct
import time

from agent import linux, paths, places, testdisk

TYPE_CHECKING = False  # importing `typing` would slow every boot
if TYPE_CHECKING:
    from typing import Any

_FOLLOW, _EXCHANGE = 0x400, 2
_FICLONERANGE = 0x4020940D
_PAGE = 4096


class Replay:
    """Each public method but `take` is the verb of a step."""

    def __init__(self) -> None:
        self._handles: dict[int, int] = {}  # with O_PATH: to close one of these starts no write-back
        self._opened: dict[int, dict[int, int]] = {}  # by file, and by flags
        self._data = memoryview(b"")
        self._inodes: list[int] = []
        self._clock = time.time() - time.monotonic()

    def take(self, steps: list[list[Any]], data: bytes) -> dict[str, object]:
        """Each step begins with the time at which its call was made, so that files get the same times."""
        self._data, self._inodes, usual = memoryview(data), [], os.umask(0)
        try:
            for time_ns, verb, *words in steps:
                if time_ns:
                    time.clock_settime_ns(time.CLOCK_REALTIME, time_ns)
                getattr(self, verb)(
                    *(word.encode("latin-1") if isinstance(word, str) else word for word in words)
                )
        except (OSError, ValueError) as error:
            self.end()
            return {"failure": f"{verb}: {error}"}
        finally:
            os.umask(usual)
        return {"inodes": self._inodes}

    def end(self) -> None:
        for file in list(self._handles):
            self.forget(file)
        time.clock_settime(time.CLOCK_REALTIME, self._clock + time.monotonic())

    def find(self, file: int, path: bytes) -> None:
        self._handles[file] = os.open(os.fsencode(paths.DATA) + b"/" + path, os.O_PATH | os.O_NOFOLLOW)

    def close(self, file: int) -> None:
        for fd in self._opened.pop(file, {}).values():
            os.close(fd)

    def forget(self, file: int) -> None:
        self.close(file)
        os.close(self._handles.pop(file))

    def create(self, file: int, folder: int, name: bytes, mode: int, device: int, target: bytes) -> None:
        at = self._handles[folder]
        if stat.S_ISDIR(mode):
            os.mkdir(name, stat.S_IMODE(mode), dir_fd=at)
        elif stat.S_ISLNK(mode):
            os.symlink(target, name, dir_fd=at)
        else:
            os.mknod(name, mode, device, dir_fd=at)
        self._created(file, os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=at))

    def create_unnamed(self, file: int, mode: int, volume: int) -> None:
        fd = os.open(testdisk.volumes[volume].place, os.O_TMPFILE | os.O_RDWR, stat.S_IMODE(mode))
        self._opened[file] = {0: fd}
        self._created(file, os.open(f"/proc/self/fd/{fd}", os.O_PATH))

    def link(self, file: int, folder: int, name: bytes) -> None:
        linux.checked(linux.libc.linkat(-100, self._path(file), self._handles[folder], name, _FOLLOW), "link")

    def rename(self, folder: int, name: bytes, to_folder: int, to_name: bytes, exchanges: bool) -> None:
        places = self._handles[folder], name, self._handles[to_folder], to_name
        linux.checked(linux.libc.renameat2(*places, _EXCHANGE if exchanges else 0), "rename")

    def unlink(self, folder: int, name: bytes, is_folder: bool) -> None:
        (os.rmdir if is_folder else os.unlink)(name, dir_fd=self._handles[folder])

    def write(self, file: int, offset: int, length: int, is_direct: bool) -> None:
        with mmap.mmap(-1, length) as aligned:
            aligned.write(self._next(length))
            if os.pwrite(self._fd(file, os.O_DIRECT if is_direct else 0), aligned, offset) < length:
                raise OSError("the disk is full")

    def store(self, file: int, offset: int, length: int) -> None:
        with mmap.mmap(self._fd(file), offset % _PAGE + length, offset=offset - offset % _PAGE) as mapping:
            mapping[offset % _PAGE :] = self._next(length)

    def copy(self, file: int, source: int, start: int, length: int, offset: int) -> None:
        if os.copy_file_range(self._fd(source), self._fd(file), length, start, offset) < length:
            raise OSError("a copy was cut short")

    def clone(self, file: int, source: int, start: int, length: int, offset: int) -> None:
        fcntl.ioctl(self._fd(file), _FICLONERANGE, struct.pack("4Q", self._fd(source), start, length, offset))

    def truncate(self, file: int, size: int) -> None:
        os.ftruncate(self._fd(file), size)

    def fallocate(self, file: int, mode: int, offset: int, length: int) -> None:
        span = ctypes.c_int64(offset), ctypes.c_int64(length)
        linux.checked(linux.libc.fallocate(self._fd(file), mode, *span), "fallocate")

    def chown(self, file: int, user: int, group: int) -> None:
        os.chown(self._path(file), user, group)

    def chmod(self, file: int, mode: int) -> None:
        os.chmod(self._path(file), stat.S_IMODE(mode))

    def utime(self, file: int, access_ns: int, change_ns: int) -> None:
        os.utime(self._path(file), ns=(access_ns, change_ns))

    def setxattr(self, file: int, name: bytes, length: int) -> None:
        os.setxattr(self._path(file), name, self._next(length))

    def removexattr(self, file: int, name: bytes) -> None:
        os.removexattr(self._path(file), name)

    def ioctl(self, file: int, request: int, length: int) -> None:
        fcntl.ioctl(self._fd(file), request, bytes(self._next(length)))

    def fsync(self, file: int) -> None:
        os.fsync(self._fd(file))

    def fdatasync(self, file: int) -> None:
        os.fdatasync(self._fd(file))

    def sync(self, volume: int) -> None:
        """-1 stands for all."""
        for one in testdisk.volumes if volume < 0 else [testdisk.volumes[volume]]:
            one.sync()

    def write_all(self, volume: int) -> None:
        testdisk.volumes[volume].write_all()

    def msync(self, file: int, offset: int, length: int) -> None:
        """It is the one call that syncs a range, as a write with O_DSYNC does."""
        start, end = offset - offset % _PAGE, min(offset + length, os.fstat(self._fd(file)).st_size)
        if start < end:
            with mmap.mmap(self._fd(file), end - start, offset=start) as mapping:
                mapping.flush()

    def sync_file_range(self, file: int, offset: int, length: int, flags: int) -> None:
        linux.write_back(self._fd(file), offset, length, flags)

    def commit(self, volume: int) -> None:
        testdisk.volumes[volume].commit()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def _created(self, file: int, handle: int) -> None:
        self._handles[file] = handle
        self._inodes.append(places.inode(os.readlink(f"/proc/self/fd/{handle}"), os.fstat(handle)))

    def _path(self, file: int) -> bytes:
        return b"/proc/self/fd/%d" % self._handles[file]

    def _fd(self, file: int, flags: int = 0) -> int:
        opened = self._opened.setdefault(file, {})
        if flags not in opened:
            is_folder = stat.S_ISDIR(os.fstat(self._handles[file]).st_mode)
            try:
                opened[flags] = os.open(self._path(file), os.O_RDONLY if is_folder else os.O_RDWR | flags)
            except PermissionError:  # chattr +a
                opened[flags] = os.open(self._path(file), os.O_RDWR | os.O_APPEND | flags)
        return opened[flags]

    def _next(self, length: int) -> memoryview:
        data, self._data = self._data[:length], self._data[length:]
        return data
