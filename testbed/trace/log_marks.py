"""Marks as a dm-log-writes log holds them.

Other tools read a mark's text up to its first NUL. If that text does not give the same mark back, an export
adds a NUL, and the fields that differ as JSON.
"""

import json

from testbed.base import text
from testbed.trace import marks
from testbed.trace.format import mark_fields, read_mark
from testbed.trace.marks import Mark


def text_of(mark: Mark) -> str:
    if mark.verb == "point":
        return mark.key
    label = ["--evidence", mark.evidence] if mark.evidence else []
    value = "--deleted" if mark.value is None else mark.value
    return " ".join(filter(None, [mark.verb, *label, mark.key, value]))


def encode(mark: Mark) -> bytes:
    line = text_of(mark).encode(errors="backslashreplace").replace(b"\0", b"\\x00")
    implied = mark_fields(decode(line))
    rest = {name: value for name, value in mark_fields(mark).items() if value != implied[name]}
    return line + b"\0" + json.dumps(rest, separators=(",", ":")).encode() if rest else line


def text_in(data: bytes) -> str:
    return text.decode(data.partition(b"\0")[0])


def decode(data: bytes) -> Mark:
    """Raises `ValueError` if what follows the text is not what `encode` puts there."""
    mark = _parse(text_in(data))
    if not (rest := data.partition(b"\0")[2].strip(b"\0")):
        return mark
    try:
        return read_mark(json.dumps(mark_fields(mark) | json.loads(rest)))
    except (TypeError, RecursionError):
        raise ValueError("not the fields of a mark") from None


def is_of_record(line: str) -> bool:
    """Whether a text, which may have lost its end, starts as a `begin` or an `ack` does."""
    return marks.split_word(line)[0] in ("begin", "ack")


def _parse(line: str) -> Mark:
    """Text that the `mark` command would refuse becomes a named point."""
    try:
        return marks.parse(line.encode())
    except ValueError:
        return Mark("point", "_".join(line.split()) or "_")
