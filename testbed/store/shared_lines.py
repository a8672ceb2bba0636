"""Storing lists of lines that are mostly alike, as the observations of a growing log are.

A list may refer to another. A pair of numbers in it then stands for a run of that one's lines: the first, and how many.
"""

from collections.abc import Hashable, Iterator, Sequence
from typing import TypeVar

Line = TypeVar("Line", bound=Hashable)
Run = tuple[int, int]

_SHORTEST_RUN = 8


def packed(lines: Sequence[Line], other: Sequence[Line]) -> Iterator[Line | Run]:
    """It takes no more lines from `other` than that has."""
    places = {line: place for place, line in reversed(list(enumerate(other)))}
    at, left = 0, len(other)
    while at < len(lines):
        first, count = places.get(lines[at], len(other)), 0
        most = min(left, len(lines) - at, len(other) - first)
        while count < most and lines[at + count] == other[first + count]:
            count += 1
        if count >= _SHORTEST_RUN:
            yield first, count
            at, left = at + count, left - count
        else:
            yield lines[at]
            at += 1


def unpacked(stored: Sequence[Line | Run], other: Sequence[Line]) -> list[Line]:
    """Raises ValueError."""
    lines, left = list[Line](), len(other)
    for one in stored:
        match one:
            case (int(first), int(count)):
                if not (first >= 0 and 0 < count <= min(left, len(other) - first)):
                    raise ValueError("it refers to lines that are not there")
                lines += other[first : first + count]
                left -= count
            case _:
                lines.append(one)
    return lines
