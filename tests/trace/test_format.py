"""Trace files: written, read back, damaged, and at their limits."""

import os
import struct
from collections import Counter

import pytest
from hypothesis import given, settings
from support.mutations import ODD_BYTE, assert_reached, overwritten

from testbed.base import limits
from testbed.disk.crash_states import BlockCrashModel
from testbed.disk.overlay import Overlay
from testbed.errors import Inconclusive, UsageError
from testbed.trace.format import EventKind, Note, Trace, TraceWriter
from testbed.trace.marks import Mark


@pytest.fixture
def whole(tmp_path):
    writer = TraceWriter(tmp_path / "trace", 8192, 512)
    writer.mark(Mark("begin", "kéy", None, "intent"))
    writer.write(512, b"w" * 40, fua=True)
    writer.note(Note("destination", {"n": 1}))
    writer.zero(0, 1024, trim=True)
    writer.flush()
    writer.close()
    return tmp_path / "trace"


def test_a_trace_reads_back(whole):
    trace = Trace(whole)
    assert [event.kind for event in trace.events] == [
        EventKind.MARK,
        EventKind.WRITE,
        EventKind.NOTE,
        EventKind.TRIM,
        EventKind.FLUSH,
    ]
    assert trace.marks() == [(1, Mark("begin", "kéy", None, "intent"))]
    assert trace.notes("destination") == [(3, {"n": 1})]
    assert (trace.payload(trace.events[1]), trace.events[1].fua) == (b"w" * 40, True)


def test_a_trace_cut_short_anywhere_is_refused(whole):
    for length in reversed(range(whole.stat().st_size)):
        os.truncate(whole, length)
        with pytest.raises(UsageError, match="not a whole trace"):
            Trace(whole)


def test_a_trace_that_shrinks_while_it_is_open_gives_no_content(whole):
    trace = Trace(whole)
    os.truncate(whole, trace.events[1].payload_at + 1)
    with pytest.raises(OSError, match="cut short"):
        BlockCrashModel(trace, Overlay(trace.size, trace.sector))


def test_a_flush_that_claims_fua_is_refused(whole):
    """The model would keep its writes pending, and so invent states."""
    data = bytearray(whole.read_bytes())
    data[-2 * 26 + 1] = 1
    whole.write_bytes(data)
    with pytest.raises(UsageError, match="a flush that writes"):
        Trace(whole)


def test_a_newer_trace_format_is_refused(whole):
    data = whole.read_bytes()
    whole.write_bytes(data[:8] + struct.pack("<I", 3) + data[12:])
    with pytest.raises(UsageError, match=r"format 3\. Upgrade"):
        Trace(whole)


def test_a_fuzzed_trace_is_refused_or_can_be_modelled(whole):
    outcomes = Counter()

    @settings(max_examples=400)
    @given(overwritten(whole.read_bytes(), ODD_BYTE, edits=(1, 2, 3, 4)))
    def check(data):
        whole.unlink()
        whole.write_bytes(data)
        try:
            trace = Trace(whole)
            BlockCrashModel(trace, Overlay(trace.size, trace.sector))
            outcomes["accepted"] += 1
        except UsageError:
            outcomes["refused"] += 1

    check()
    assert_reached(outcomes, accepted=0.02, refused=0.5)


@pytest.mark.parametrize(
    ("limit", "add"),
    [
        ("MARKS", lambda writer: writer.mark(Mark("ack", "k"))),
        ("MARK_TOTAL_BYTES", lambda writer: writer.mark(Mark("ack", "k"))),
        ("TRACE_EVENTS", TraceWriter.flush),
        ("TRACE_BYTES", lambda writer: writer.write(0, b"x" * 512)),
        ("TRACE_SECTORS", lambda writer: writer.write(511, b"xx")),
    ],
)
def test_a_trace_stops_at_its_limits(tmp_path, monkeypatch, limit, add):
    monkeypatch.setattr(limits, limit, 1000)
    writer = TraceWriter(tmp_path / "trace", 8192, 512)
    add(writer)
    with pytest.raises(Inconclusive):
        for _ in range(1000):
            add(writer)
    writer.close()
    assert len(Trace(tmp_path / "trace").events) == writer.events
    monkeypatch.setattr(limits, limit, 500)
    with pytest.raises(UsageError, match="is too large"):
        Trace(tmp_path / "trace")
