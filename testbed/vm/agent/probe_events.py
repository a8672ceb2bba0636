"""Decoding the events of images/agent/journal_probe.py, which come as pages of the kernel's trace buffer."""

import struct
from collections.abc import Iterator

_PAGE_BYTES = 4096
_HEADER_WORDS = 4  # a timestamp, and the number of bytes that follow
_LENGTH_BITS = (1 << 30) - 1
_LONGEST_EVENT, _FIRST_TIME_RECORD = 28, 30  # values of the five low bits of an event's first word


def journal_blocks(pages: bytes, calls: int) -> set[int] | None:
    """The blocks that the events name. None unless there is exactly one event for each of the `calls`."""
    whole = pages[: len(pages) - len(pages) % _PAGE_BYTES]
    found = [block for page in struct.iter_unpack(f"<{_PAGE_BYTES // 4}I", whole) for block in _events(page)]
    return set(found) if len(found) == calls else None


def _events(words: tuple[int, ...]) -> Iterator[int]:
    at, end = _HEADER_WORDS, min(len(words), _HEADER_WORDS + (words[2] & _LENGTH_BITS) // 4)
    while at < end:
        length = words[at] & 31
        if length >= _FIRST_TIME_RECORD:
            at += 2
        elif 0 < length <= _LONGEST_EVENT and at + length < end:
            yield words[at + length]  # the probe's one argument is the last field
            at += 1 + length
        else:
            return
