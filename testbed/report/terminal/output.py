"""Printing, to a stream that may be a terminal, in any encoding, or a pipe whose reader has gone."""

import io
import os
import sys
from typing import NoReturn, TextIO

from testbed.base.text import printable


def say(text: str, stream: TextIO | None = None) -> None:
    """A line, with its control characters spelt out."""
    stream = stream or sys.stdout
    write((printable(text) + "\n").encode(stream.encoding, "backslashreplace"), stream)


def write(data: bytes, stream: TextIO | None = None) -> None:
    """What has an encoding of its own, whatever the locale."""
    stream = stream or sys.stdout
    try:
        stream.buffer.write(data)
        stream.buffer.flush()
    except BrokenPipeError:
        give_up(stream)


def lenient(stream: TextIO) -> TextIO:
    """From now on, a character that the locale lacks is spelt out."""
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="backslashreplace")
    return stream


def give_up(stream: TextIO) -> NoReturn:
    """The error has no number, since click and rich exit with 1 for EPIPE, and 1 says that data was lost."""
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())  # or Python's last flush would fail too
    raise BrokenPipeError from None
