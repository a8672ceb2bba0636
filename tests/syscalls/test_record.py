"""The supervisor's record: reading it, and putting its calls into words."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.calls import call, record_of, returned, sync

from testbed.syscalls.record import Decoder, encode
from testbed.syscalls.wording import describe


@given(st.lists(st.binary(max_size=20), max_size=4), st.integers(1, 50))
def test_any_data_survives_in_any_pieces(written, size):
    lines = (
        json.dumps(returned(n, bytes=len(data))).encode() + b"\n" + data for n, data in enumerate(written)
    )
    stream, decoder = b"".join(lines), Decoder()
    events = [event for at in range(0, len(stream), size) for event in decoder.feed(stream[at : at + size])]
    assert [data for _, data in events] == written
    assert list(Decoder().feed(b"".join(encode(*event) for event in events))) == events


@pytest.mark.parametrize(
    ("entry", "result", "words"),
    [
        (call(1, offset=4096), 1500, "write(log, 1500 bytes at 4096)"),
        (call(1, offset=0), -28, "write(log) = ENOSPC"),
        (call(1, "openat", flags=0o4011101), 3, "openat(log, O_WRONLY|O_CREAT|O_TRUNC|O_SYNC)"),
        (call(1, "ftruncate", arguments=[3, 7, 0, 0, 0, 0]), 0, "ftruncate(log, 7)"),
        (call(1, "symlink", text="there"), 0, "symlink(there, log)"),
        (sync(1, path="/data"), 0, "fsync(/data)"),
        (sync(1, path=None), 0, "fsync(a file with no name)"),
        (sync(1, path="/data/\xc3\xa9\n\x1b\xff"), 0, "fsync(é\\n\\x1b\\xff)"),
    ],
)
def test_a_call_in_words(entry, result, words):
    assert describe(record_of(entry, returned(1, result)).calls[1]) == words
