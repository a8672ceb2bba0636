"""Acks for a program that cannot be changed: the lines that it prints, matched by `ack_pattern`."""

import re
from collections.abc import Iterator

from testbed.base import limits, text
from testbed.errors import Inconclusive
from testbed.trace.marks import Mark, split_word

# A program that sees a terminal may colour what it prints.
_ESCAPE = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]")


class PrintedAcks:
    """Turns a command's output, which may come in any pieces, into acks."""

    def __init__(self, pattern: str) -> None:
        self._pattern = re.compile(pattern)
        self._unfinished = b""

    def feed(self, data: bytes) -> Iterator[Mark]:
        *lines, self._unfinished = re.split(rb"[\r\n]", self._unfinished + data)
        if len(self._unfinished) > limits.MARK_BYTES:
            raise Inconclusive(
                f"run printed a line of over {limits.MARK_BYTES} bytes. Send such output elsewhere."
            )
        for line in lines:
            match = self._pattern.search(_ESCAPE.sub("", text.decode(line))) if line else None
            if match and match["key"]:
                yield self._mark(match)

    def _mark(self, match: re.Match[str]) -> Mark:
        key, rest = split_word(match["key"])
        if rest or not key:
            raise Inconclusive(
                f"ack_pattern matched the key {text.quoted(match['key'])}. A key has no white space."
            )
        value = match.groupdict().get("value")
        return Mark("ack", key, split_word("_ " + (value or ""))[1], printed=True, any_value=value is None)
