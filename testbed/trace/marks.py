"""Marks, by which a workload tells the host what it is storing, and their one-line text form."""

import re
from dataclasses import dataclass
from typing import Literal

from testbed.base import limits, text

STEP_KEY = "(step)"  # of the testbed's own marks around each step of `run`, whose value is its number

_BLANKS = " \t\r\f\v"
_SEPARATOR = re.compile(f"[{_BLANKS}]+")
_USAGE = "expected 'begin|ack [--evidence CLASS] KEY [VALUE | --deleted]' or 'point NAME'"


@dataclass(frozen=True, slots=True)
class Mark:
    """A workload's statement that it began a record, acknowledged one, or reached a named point."""

    verb: Literal["begin", "ack", "point"]
    key: str
    value: str | None = ""  # None is a deletion
    evidence: str | None = None
    printed: bool = False  # matched by `ack_pattern`, so the host learns of it after a delay
    any_value: bool = False  # an `ack_pattern` with no group `value` promises only that the key is there


def split_word(line: str) -> tuple[str, str]:
    """Split off the first word. Marks and `recover`'s output share this, so their values compare equal."""
    # A key may have been read from the start of a file, with a byte-order mark.
    first, *rest = _SEPARATOR.split(line.lstrip(_BLANKS + "\ufeff").rstrip(_BLANKS), maxsplit=1)
    return first, "".join(rest)


def parse(line: bytes) -> Mark:
    if len(line) > limits.MARK_BYTES:
        raise ValueError(f"a mark holds at most {limits.MARK_BYTES} bytes; mark a digest of the value")
    if b"\n" in line:
        raise ValueError("a mark is one line")
    verb, rest = split_word(text.decode(line))
    key, value = split_word(rest)
    if verb == "point" and key and not value:
        return Mark("point", key)
    evidence = None
    if key == "--evidence":
        evidence, rest = split_word(value)
        key, value = split_word(rest)
    if verb not in ("begin", "ack") or not key or key == "--deleted":
        raise ValueError(_USAGE)
    return Mark("begin" if verb == "begin" else "ack", key, None if value == "--deleted" else value, evidence)
