"""Checksummed records: CRC-32, total length, then a `KEY VALUE` line and filler."""

import os
from zlib import crc32

HEADER = 8


def encode(key: str, value: str, size: int) -> bytes:
    line = f"{key} {value}\n".encode()
    # Random filler makes every sector of every record distinct, so any lost write is detected.
    body = line + os.urandom(max(0, size - HEADER - len(line)))
    checked = (HEADER + len(body)).to_bytes(4, "little") + body
    return crc32(checked).to_bytes(4, "little") + checked


def decode(data: bytes) -> tuple[list[str], int]:
    """Return the lines of the records before the first bad one, and the offset at which they end."""
    lines = []
    start = 0
    while True:
        end = start + int.from_bytes(data[start + 4 : start + HEADER], "little")
        if not start + HEADER < end <= len(data):
            break
        if crc32(data[start + 4 : end]) != int.from_bytes(data[start : start + 4], "little"):
            break
        lines.append(data[start + HEADER : data.index(b"\n", start + HEADER)].decode())
        start = end
    return lines, start
