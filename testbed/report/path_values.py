"""Reading the records of `testbed try`, as journals/changed_paths.py spells them, and putting them into words."""

import hashlib
import re
from collections.abc import Collection, Sequence
from itertools import accumulate
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

from testbed.base import limits, text

_MAX_NAMES, _LINE_WIDTH = 12, 80
_MAX_ZEROES = 64 * limits.MiB
_FILE = re.compile(r"(\d+) bytes, digest (\w+), (.*)")


class _File(NamedTuple):
    size: int
    digest: str
    attributes: str


def _file(value: str | None) -> _File | None:
    found = _FILE.fullmatch(value or "")
    return _File(int(found[1]), found[2], found[3]) if found else None


def is_regular_file(value: str) -> bool:
    return _file(value) is not None


def holding(value: str | None, old: str | None, new: str | None) -> str:
    """A value that is neither the old nor the new, in words that can follow "can be"."""
    if value is None:
        return "missing"
    if not (file := _file(value)):
        return value
    before, after = _file(old), _file(new)
    for name, whole in (("new", after), ("old", before)):
        if whole and whole.digest == file.digest:
            return f"left with its {name} contents and {file.attributes}"
    if not file.size:
        return "empty"
    size = text.plural(file.size, "byte")
    if (
        file.size <= _MAX_ZEROES
        and hashlib.blake2b(bytes(file.size), digest_size=8).hexdigest() == file.digest
    ):
        return f"{size} of zeroes"
    if after and file.size < after.size:
        return f"left with {size} in place of {after.size:,}"
    return f"left with {size} that are neither the old nor the new"


def name(key: str) -> str:
    if key == ".":
        return "the filesystem"
    path = text.decode(unquote_to_bytes(key))
    return path if re.fullmatch(r"[^\s,'\"]+", path) else "'{}'".format(path.replace("\n", "\\n"))


def names(keys: Sequence[str], deleted: Collection[str] = ()) -> str:
    shown = [name(key) + (" (removed)" if key in deleted else "") for key in keys[:_MAX_NAMES]]
    count = max(1, sum(width <= _LINE_WIDTH for width in accumulate(len(one) + 2 for one in shown)))
    return ", ".join(shown[:count]) + (f", and {len(keys) - count:,} more" if len(keys) > count else "")
