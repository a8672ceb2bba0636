"""Appending to a file in each of the durability modes that programs use. Some are not durable."""

import os

BLOCK = 4096
GROUP = 3

_OPEN_FLAGS = {
    "buffered": 0,
    "write": 0,
    "fsync": 0,
    "fdatasync": 0,
    "o-sync": os.O_SYNC,
    "o-dsync": os.O_DSYNC,
    "msync": 0,
    "sync-file-range": 0,
    "direct": os.O_DIRECT,
    "direct-dsync": os.O_DIRECT | os.O_DSYNC,
    "group-commit": 0,
}


def sync_directory(path: str = ".") -> None:
    fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    os.fsync(fd)
    os.close(fd)


def write_all(fd: int, data: bytes, offset: int) -> None:
    done = 0
    while done < len(data):
        done += os.pwrite(fd, data[done:], offset + done)


class Appender:
    """Writes to an existing file from `offset` on, in one mode."""

    def __init__(self, path: str, mode: str, offset: int = 0) -> None:
        self._mode = mode
        self._offset = offset
        self._buffer = b""
        self._waiting = 0
        self._fd = os.open(path, os.O_RDWR | _OPEN_FLAGS[mode])

    def append(self, data: bytes) -> bool:
        """Append data. Return True if the mode counts all so far as saved, or False if it needs `commit`."""
        if self._mode == "buffered":
            self._buffer += data
            return True
        if self._mode == "msync":
            self._write_mapped(data)
        elif self._mode.startswith("direct"):
            self._write_direct(data)
        else:
            write_all(self._fd, data, self._offset)
        self._offset += len(data)
        self._waiting += 1
        if self._mode == "group-commit" and self._waiting < GROUP:
            return False
        self.commit()
        return True

    def commit(self) -> None:
        """Do what this mode does to save the appends that still wait."""
        if not self._waiting:
            return
        if self._mode in ("fsync", "group-commit"):
            os.fsync(self._fd)
        elif self._mode == "fdatasync":
            os.fdatasync(self._fd)
        elif self._mode == "sync-file-range":
            self._sync_file_range()
        self._waiting = 0

    def close(self) -> None:
        write_all(self._fd, self._buffer, self._offset)
        self.commit()
        os.close(self._fd)

    def _write_mapped(self, data: bytes) -> None:
        import mmap

        end = self._offset + len(data)
        if os.fstat(self._fd).st_size < end:
            os.ftruncate(self._fd, end)
        start = self._offset - self._offset % mmap.ALLOCATIONGRANULARITY
        with mmap.mmap(self._fd, end - start, offset=start) as view:
            view[self._offset - start :] = data
            view.flush()

    def _write_direct(self, data: bytes) -> None:
        """Write with O_DIRECT. It needs whole, aligned blocks, so a partial block is read and padded."""
        import mmap

        kept = self._offset % BLOCK
        start = self._offset - kept
        with mmap.mmap(-1, -(-(kept + len(data)) // BLOCK) * BLOCK) as blocks:
            if kept:
                os.preadv(self._fd, [blocks], start)
            blocks[kept : kept + len(data)] = data
            if os.pwrite(self._fd, blocks, start) != len(blocks):
                raise OSError("short write")

    def _sync_file_range(self) -> None:
        import ctypes

        wait_write_wait = 7
        libc = ctypes.CDLL(None, use_errno=True)
        if libc.sync_file_range(self._fd, ctypes.c_int64(0), ctypes.c_int64(0), wait_write_wait):
            raise OSError(ctypes.get_errno(), "sync_file_range failed")
