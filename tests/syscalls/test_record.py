"""The supervisor's record: reading it, and putting its calls into words."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.calls import call, returned, sync

from testbed.syscalls import recorded, strace
from testbed.syscalls.record import Decoder, Record, encode


def record_of(*events):
    return Record.of(json.dumps(event).encode() + b"\n" for event in events)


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
    assert recorded.syscalls(record_of(entry, returned(1, result)))[0].text == words


def test_calls_are_in_the_order_of_their_returns():
    calls = recorded.syscalls(record_of(sync(1), call(2), returned(2), returned(1), sync(3)))
    assert [one.name for one in calls] == ["write", "fsync"]


def test_a_source_line_comes_from_the_same_call_in_the_other_execution():
    """The other has its threads in another order, another random name, and calls that are not recorded."""
    lines = [("write", "/tmp/x"), ("fsync", "/data/b"), ("fsync", "/data/tmp42"), *[("fsync", "/data/a")] * 2]
    traced = strace.parse("".join(f"7 1.0 {name}(3<{path}>) = 0 <0.0>\n" for name, path in lines).encode())
    for number, one in enumerate(traced):
        one.source = f"app.py:{number}"
    names = ["a", "tmp77", "a", "b", "a"]
    events = (
        event for n, name in enumerate(names, 1) for event in (sync(n, path=f"/data/{name}"), returned(n))
    )
    calls = recorded.syscalls(record_of(*events))
    recorded.add_sources(calls, traced)
    assert [one.source for one in calls] == ["app.py:3", "app.py:2", "app.py:4", "app.py:1", None]
