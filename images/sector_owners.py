"""Which files under /data hold some sectors of the test disk. Run in a guest, on a mounted crash state.

Arguments: the sector size; `contents` as 0 or 1; a line `OFFSET PATH` for each volume whose extents tell a file's place
on the disk; then NUMBER:DIGEST for each sector.
It prints `NUMBER HEX-PATH` for each match.
"""

import _socket
import fcntl
import os
import stat
import struct
import sys
from _blake2 import blake2b

_FIEMAP = 0xC020660B
_HEADER, _EXTENT = struct.Struct("QQIIII"), struct.Struct("QQQ16xI12x")
_EXTENTS = 256
_NO_DATA_THERE = 0x2 | 0x8 | 0x100 | 0x800  # unknown place, encoded, not aligned, unwritten
_MAX_ENTRIES, _MAX_BYTES = 20_000, 32 << 20


def files() -> list[bytes]:
    found, folders, entries = [], [b"."], 0
    while folders and entries < _MAX_ENTRIES:
        folder = folders.pop()
        for name in os.listdir(folder):
            path, entries = os.path.normpath(os.path.join(folder, name)), entries + 1
            mode = os.lstat(path).st_mode
            if stat.S_ISDIR(mode):
                folders.append(path)
            elif stat.S_ISREG(mode):
                found.append(path)
    return found


def extents(path: bytes) -> list[range]:
    found, start = [], 0
    with open(path, "rb", 0) as file:
        while True:
            request = bytearray(
                _HEADER.pack(start, 1 << 62, 0, 0, _EXTENTS, 0) + bytes(_EXTENT.size * _EXTENTS)
            )
            fcntl.ioctl(file, _FIEMAP, request)
            count = _HEADER.unpack_from(request)[3]
            for logical, physical, length, flags in list(_EXTENT.iter_unpack(request[_HEADER.size :]))[
                :count
            ]:
                start = logical + length
                if not flags & _NO_DATA_THERE:
                    found.append(range(physical, physical + length))
            if count < _EXTENTS:
                return found


def say_walked() -> None:
    """All that the host has served so far was metadata: no file has been read."""
    host = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
    host.connect(os.environ["TESTBED_MARKS"])
    host.sendall(b"point walked\n")
    host.recv(4096)


def main(size: int, by_contents: int, origins: dict[int, int], wanted: dict[int, str]) -> None:
    paths = files()
    for path in paths:
        origin = origins.get(os.lstat(path).st_dev, -1)
        for extent in extents(path) if origin >= 0 else []:
            for sector in (sector for sector in wanted if sector * size - origin in extent):
                print(sector, path.hex())
    say_walked()
    left, digests = _MAX_BYTES, set(wanted.values()) - {blake2b(bytes(size), digest_size=8).hexdigest()}
    for path in paths if by_contents else []:
        with open(path, "rb") as file:
            while left > 0 and (data := file.read(size)):
                left -= size
                if (digest := blake2b(data.ljust(size, b"\0"), digest_size=8).hexdigest()) in digests:
                    for sector in (sector for sector in wanted if wanted[sector] == digest):
                        print(sector, path.hex())


if __name__ == "__main__":
    pairs = (word.split(":") for word in sys.argv[4:])
    volumes = (line.split(" ", 1) for line in sys.argv[3].splitlines())
    origins = {os.stat(path).st_dev: int(offset) for offset, path in volumes}
    main(int(sys.argv[1]), int(sys.argv[2]), origins, {int(n): digest for n, digest in pairs})
