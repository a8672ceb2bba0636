"""Layers, saved disks and trace files."""

import os
import random
import struct

import pytest
from hypothesis import given
from support.naive import disk_of, model_of, small_traces

from testbed.base import limits
from testbed.disk.crash_states import BlockCrashModel, CrashState
from testbed.disk.overlay import Overlay
from testbed.disk.recorder import Recorder
from testbed.errors import Inconclusive, UsageError
from testbed.trace.format import EventKind, Note, Trace, TraceWriter
from testbed.trace.marks import Mark


@given(trace=small_traces())
def test_a_recorder_behaves_as_bytes_do_and_its_trace_replays_to_the_same(tmp_path_factory, trace):
    sector, base, steps = trace
    folder = tmp_path_factory.mktemp("disk")
    recorder, expected = Recorder(Overlay(len(base), sector)), bytearray(base)
    recorder.write(0, base)
    recorder.start(folder / "trace").save(folder / "base")
    for kind, offset, data, fua in steps:
        recorder.write(offset, data, fua) if kind == "write" else recorder.zero(offset, len(data), fua)
        expected[offset : offset + len(data)] = data
        assert recorder.read(1, len(base) - 2) == expected[1:-1]
    recorder.stop().save(folder / "end")
    model = BlockCrashModel(Trace(folder / "trace"), Overlay.load(folder / "base"))
    assert disk_of(model, CrashState(0)) == base
    assert (
        disk_of(model, CrashState(len(steps))) == Overlay.load(folder / "end").read(0, len(base)) == expected
    )


def test_a_terabyte_stays_sparse_even_when_it_is_all_trimmed(tmp_path):
    recorder = Recorder(Overlay(limits.TiB, 4096))
    recorder.write(limits.TiB - 4096, b"z" * 4096)
    base = recorder.start(tmp_path / "trace")
    recorder.zero(0, limits.TiB, trim=True)
    assert recorder.stop().read(limits.TiB - 8, 8) == bytes(8)
    base.save(tmp_path / "base")
    assert (tmp_path / "base").stat().st_size < 1000
    model = BlockCrashModel(Trace(tmp_path / "trace"), Overlay.load(tmp_path / "base"))
    assert list(model.epochs[0].choices) == [limits.TiB // 4096 - 1]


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
    data = whole.read_bytes()
    for length in range(len(data)):
        whole.write_bytes(data[:length])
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
    whole.write_bytes(data[:8] + struct.pack("<I", 2) + data[12:])
    with pytest.raises(UsageError, match=r"format 2\. Upgrade"):
        Trace(whole)


def test_fuzzed_traces_and_disks_open_or_are_refused(whole, tmp_path):
    disk = Overlay(8192, 512)
    disk.write(100, b"d" * 2000)
    disk.save(tmp_path / "disk")
    rng, refused = random.Random(0), 0
    for path, load in ((whole, Trace), (tmp_path / "disk", Overlay.load)):
        original = path.read_bytes()
        for _ in range(600):
            data = bytearray(original)
            for _ in range(rng.randint(1, 4)):
                data[rng.randrange(len(data))] = rng.choice([0, 1, 255, rng.randrange(256)])
            path.write_bytes(data)
            try:
                opened = load(path)
                if load is Trace:
                    BlockCrashModel(opened, Overlay(opened.size, opened.sector))
                else:
                    assert opened.read(0, 8192) == disk.read(0, 8192)
            except UsageError:
                refused += 1
    assert 600 < refused < 1200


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


@pytest.mark.parametrize(
    ("step", "cause"),
    [(("zero", 0, bytes(4096), False), "writes over 100 sectors"), (("write", 0, b"f", True), "across FUA")],
)
def test_small_events_cannot_fill_the_memory(monkeypatch, step, cause):
    monkeypatch.setattr(limits, "TRACE_SECTORS", 100)
    first = ("write", 0, b"w" * 4096, False)
    model_of(512, bytes(4096), [first, *[step] * 5])
    with pytest.raises(Inconclusive, match=cause):
        model_of(512, bytes(4096), [first, *[step] * 20])
