"""Patterns for the names of files that are alike, such as the segments of a log."""

import posixpath
import re
from collections.abc import Iterable

_MOST_KINDS_OF_FILE = 8


def kinds_of_file(paths: Iterable[str], most: int = _MOST_KINDS_OF_FILE) -> dict[str, str]:
    """For each path, a pattern that it shares with files of the same kind. Names may be numbered, or random."""
    names = set(paths)
    for pattern in (
        _without_numbers,
        _by_ending,
        lambda path: path.partition("/")[0] + "/*" if "/" in path else "*",
    ):
        if len(set((kinds := {path: pattern(path) for path in names}).values())) <= most:
            return kinds
    return dict.fromkeys(names, "*")


def _without_numbers(path: str) -> str:
    return re.sub(r"[0-9a-fA-F]{8,}|\d+", "*", path)


def _by_ending(path: str) -> str:
    return _without_numbers(posixpath.join(posixpath.dirname(path), "*" + posixpath.splitext(path)[1]))
