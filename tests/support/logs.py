"""A second, naive reading of the dm-log-writes format, which shares nothing with the testbed's."""

import struct
import subprocess

FLUSH, FUA, DISCARD, MARK = 1, 2, 4, 8


def log_of(entries, size=512, counted=None):
    """Each is a sector, flags, and data: bytes to write, a count of sectors to discard, or a mark's text."""
    counted = len(entries) if counted is None else counted
    log = struct.pack("<QQQI", 0x6A736677736872, 1, counted, size).ljust(size, b"\0")
    for sector, flags, data in entries:
        text = data.encode() if flags & MARK else b""
        count = 0 if flags & MARK else data if flags & DISCARD else len(data) // size
        log += (struct.pack("<QQQQ", sector, count, flags, len(text)) + text).ljust(size, b"\0")
        log += data if isinstance(data, bytes) else b""
    return log


def entries_of(log):
    """Each one's offset, flags, and what it puts on the disk or says."""
    _, _, count, size = struct.unpack_from("<QQQI", log)
    found, at = [], size
    for _ in range(count):
        sector, sectors, flags, text = struct.unpack_from("<QQQQ", log, at)
        if flags & MARK:
            data = log[at + 32 : at + 32 + text]
        else:
            data = bytes(sectors * size) if flags & DISCARD else log[at + size : at + size + sectors * size]
        found.append((sector * size, flags, data))
        at += size if flags & DISCARD else size + sectors * size
    return found


def replayed(log, base, until=None):
    disk = bytearray(base)
    for offset, flags, data in entries_of(log):
        if flags & MARK:
            if data.partition(b"\0")[0].decode(errors="replace") == until:
                break
        elif data:
            disk[offset : offset + len(data)] = data
    return bytes(disk)


def qemu_io(disk, log, commands, sector=512, append=False, killed=False):
    log.touch()
    options = f"driver=blklogwrites,discard=unmap,file.filename={disk},log.filename={log},"
    options += "log-append=on" if append else f"log-sector-size={sector}"
    words = [word for command in commands for word in ("-c", command)]
    words += ["-c", "sigraise 9"] if killed else []
    done = subprocess.run(["qemu-io", "-t", "writeback", "--image-opts", options, *words])
    assert done.returncode == (-9 if killed else 0)
