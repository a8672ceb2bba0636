"""Text that comes from a guest or a user, made safe to compare and to show."""

import math
import re
from collections.abc import Sequence

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_TAIL_WIDTH = 400


def decode(data: bytes) -> str:
    """Decode UTF-8. Invalid bytes become escapes, so a damaged value never equals a written one."""
    return data.decode("utf-8", "backslashreplace")


def printable(text: str) -> str:
    """Escape control characters, so that they can neither drive a terminal nor break XML."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def tail(text: str, lines: int = 20) -> str:
    end = printable(text[-lines * _TAIL_WIDTH :]).strip()
    return "\n".join(line[:_TAIL_WIDTH] for line in end.split("\n")[-lines:])


def quoted(text: str, width: int = 60) -> str:
    return repr(text if len(text) <= width else text[: width - 1] + "…")


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listing(items: Sequence[str]) -> str:
    """As in `a, b and c`."""
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def duration(seconds: float) -> str:
    return plural(math.ceil(seconds / 60), "minute") if seconds > 90 else plural(math.ceil(seconds), "second")
