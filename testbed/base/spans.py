"""Sets of integers, held as sorted, disjoint, inclusive spans."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence

Span = tuple[int, int]

NEVER = 1 << 62  # later than any crash point or call


def union(spans: Iterable[Span]) -> list[Span]:
    merged: list[Span] = []
    for first, last in sorted(spans):
        if first > last:
            continue
        if merged and first <= merged[-1][1] + 1:
            merged[-1] = merged[-1][0], max(last, merged[-1][1])
        else:
            merged.append((first, last))
    return merged


def intersect(left: Sequence[Span], right: Sequence[Span]) -> list[Span]:
    common = []
    i = j = 0
    while i < len(left) and j < len(right):
        first, last = max(left[i][0], right[j][0]), min(left[i][1], right[j][1])
        if first <= last:
            common.append((first, last))
        if left[i][1] < right[j][1]:
            i += 1
        else:
            j += 1
    return common


def subtract(left: Sequence[Span], right: Sequence[Span]) -> list[Span]:
    if not left:
        return []
    starts = [left[0][0], *(last + 1 for _, last in right)]
    ends = [*(first - 1 for first, _ in right), left[-1][1]]
    return intersect(left, [(a, b) for a, b in zip(starts, ends, strict=True) if a <= b])


def contains(spans: Sequence[Span], number: int) -> bool:
    index = bisect_right(spans, number, key=lambda span: span[0])
    return index > 0 and number <= spans[index - 1][1]
