"""Logs in and out, with no guest: made by hand, by qemu-io, and by a fuzzer."""

import hashlib
import itertools
import os
import struct
import subprocess
import tracemalloc
from collections import Counter

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from support.logs import DISCARD, FLUSH, FUA, MARK, entries_of, log_of, qemu_io, replayed
from support.mutations import assert_reached, one_in, overwritten

from testbed.base import limits
from testbed.disk import exchange
from testbed.disk.crash_states import BlockCrashModel, CrashState, CrashStateDisk
from testbed.disk.overlay import Overlay
from testbed.errors import UsageError
from testbed.trace.format import EventKind, Trace, TraceWriter
from testbed.trace.marks import Mark

SIZE = 64 * 1024
A, B = b"a" * 4096, b"b" * 4096


def noise(name, length):
    """Bytes that differ for each name and in each sector, so that a misplaced write shows."""
    return hashlib.shake_128(str(name).encode()).digest(length)


def captured(folder, fill, size=SIZE, content=b""):
    folder.mkdir()
    base = Overlay(size, 4096)
    base.write(0, content)
    base.save(folder / "run.disk")
    trace = TraceWriter(folder / "run.trace", size, 4096)
    fill(trace)
    trace.close()
    return folder / "run.trace"


def imported(folder, log, image=bytes(SIZE), **options):
    (folder / "log").write_bytes(log)
    (folder / "image").write_bytes(image)
    exchange.import_log(folder / "log", folder / "image", folder / "imported", 4096, **options)
    return Trace(folder / "imported/run.trace")


def final_disk(trace):
    model = BlockCrashModel(trace, Overlay.load(exchange.base_of(trace.path)))
    return CrashStateDisk(model, CrashState(model.last_cut)).read(0, trace.size)


# Each is a kind, a first sector, a count of sectors, and FUA.
REQUESTS = st.tuples(
    st.sampled_from(["write", "write", "write", "zero", "trim", "flush"]),
    st.integers(0, 99),
    st.integers(1, 28),
    one_in(3),
)


@settings(max_examples=30)
@given(requests=st.lists(REQUESTS, min_size=20, max_size=40))
def test_a_full_replay_of_an_export_is_the_final_disk(tmp_path_factory, requests):
    folder, before = tmp_path_factory.mktemp("export"), noise("base", SIZE // 2) + bytes(SIZE // 2)
    disk = bytearray(before)

    def fill(trace):
        for number, (kind, first, count, fua) in enumerate(requests):
            offset, length = 512 * first, 512 * count
            if kind == "flush":
                trace.flush()
            elif kind == "write":
                disk[offset : offset + length] = data = noise(number, length)
                trace.write(offset, data, fua)
            else:
                disk[offset : offset + length] = bytes(length)
                trace.zero(offset, length, fua, trim=kind == "trim")

    exchange.export(captured(folder / "cell", fill, content=before), folder / "out")
    assume(disk != before)
    log, base = ((folder / "out" / name).read_bytes() for name in ("writes.log", "base.img"))
    assert base == before
    assert replayed(log, base) == disk
    assert final_disk(imported(folder, log, base)) == disk


def test_replaying_an_export_to_a_mark_gives_only_what_was_durable(tmp_path):
    def fill(trace):
        trace.write(0, A)
        trace.write(4096, B, fua=True)
        trace.mark(Mark("point", "early"))
        trace.flush()
        trace.mark(Mark("point", "late"))

    exchange.export(captured(tmp_path / "cell", fill), tmp_path / "out")
    log = (tmp_path / "out/writes.log").read_bytes()
    assert replayed(log, bytes(8192), until="early") == bytes(4096) + B
    assert replayed(log, bytes(8192), until="late") == A + B


def test_marks_survive_a_round_trip_and_a_long_one_becomes_no_record(tmp_path):
    marks = [
        Mark("begin", "key", "two words"),
        Mark("ack", "key", None, "receipt"),
        Mark("ack", "empty"),
        Mark("point", "here"),
    ]

    def fill(trace):
        for mark in (*marks, Mark("ack", "long", "v" * 600)):
            trace.mark(mark)

    assert exchange.export(captured(tmp_path / "cell", fill), tmp_path / "out") == (6, 1)
    *back, long, end = (m for _, m in imported(tmp_path, (tmp_path / "out/writes.log").read_bytes()).marks())
    assert back == marks
    assert (long.verb, end) == ("point", Mark("point", "dm-log-writes-end"))


def test_an_entrys_flush_comes_before_its_own_data(tmp_path):
    trace = imported(tmp_path, log_of([(0, FLUSH | FUA, A), (8, DISCARD, 8)]))
    assert [(e.kind, e.fua) for e in trace.events] == [
        (EventKind.FLUSH, False),
        (EventKind.WRITE, True),
        (EventKind.TRIM, False),
    ]


def test_what_precedes_the_start_mark_goes_into_the_base(tmp_path):
    log = log_of([(0, 0, A), (0, MARK, "mkfs"), (8, 0, B)])
    with pytest.raises(UsageError, match="Did you mean 'mkfs'"):
        imported(tmp_path, log, start="mkf")
    trace = imported(tmp_path, log, start="mkfs")
    assert [event.offset for event in trace.events] == [4096]
    assert Overlay.load(tmp_path / "imported/run.disk").read(0, 8192) == A + bytes(4096)


@pytest.mark.parametrize("sector", [512, 4096])
def test_a_log_from_qemu_io(cli, tmp_path, sector):
    before = noise("base", SIZE)
    for name in ("before.img", "disk.img"):
        (tmp_path / name).write_bytes(before)
    commands = "write -P 1 0 8k", "flush", "write -z 4k 8k", "write -f -P 2 16k 4k", "discard 32k 8k"
    qemu_io(tmp_path / "disk.img", tmp_path / "log", commands, sector)
    assert cli("trace", "import", "log", "--base", "before.img", "--out", "trace").status == 0
    trace = Trace(tmp_path / "trace/run.trace")
    assert [(event.kind.name, event.offset, event.length) for event in trace.events] == [
        ("WRITE", 0, 8192),
        ("FLUSH", 0, 0),
        ("ZERO", 4096, 8192),
        ("WRITE", 16384, 4096),
        ("FLUSH", 0, 0),  # what the driver makes of FUA
        ("TRIM", 32768, 8192),
        ("FLUSH", 0, 0),
    ]
    assert final_disk(trace) == (tmp_path / "disk.img").read_bytes() != before


def test_qemu_reads_an_export_and_appends_to_it(tmp_path):
    def fill(trace):
        trace.write(0, A)
        trace.zero(4096, 4096)
        trace.zero(8192, 4096, trim=True)
        trace.mark(Mark("point", "here"))

    exchange.export(captured(tmp_path / "cell", fill), tmp_path / "out")
    log = tmp_path / "out/writes.log"
    ours = entries_of(log.read_bytes())
    qemu_io(tmp_path / "out/base.img", log, ["write -P 98 16k 4k"], append=True)
    assert entries_of(log.read_bytes()) == [*ours, (16384, 0, B), (0, FLUSH, b"")]


GOOD = log_of([(0, 0, A), (0, MARK, "ack key value"), (8, FUA, B), (16, DISCARD, 8), (0, FLUSH, b"")])


def patched(at, form, *values):
    return GOOD[:at] + struct.pack(form, *values) + GOOD[at + struct.calcsize(form) :]


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (b"", "truncated, inside the superblock"),
        (bytes(4096), "does not start with a log's superblock"),
        (patched(8, "<Q", 2), "version 2"),
        (patched(16, "<Q", 2**63), "entries do not fit"),
        (patched(24, "<I", 0), "sector size"),
        (patched(16, "<Q", 6) + bytes(512), "entry 6 of 6 is blank"),
        (patched(512, "<Q", 2**64 - 1), "Give a base disk as large"),
        (patched(520, "<Q", 2**60), "Give a base disk as large"),
        (patched(528, "<Q", 64), "unknown flags"),
        (patched(5120 + 24, "<Q", 2**40), "malformed mark"),
        (GOOD[:8000], "truncated, inside entry 3 of 5"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_log_is_refused_and_leaves_nothing(tmp_path, log, cause):
    with pytest.raises(UsageError, match=cause):
        imported(tmp_path, log)
    assert not (tmp_path / "imported").exists()


def test_a_sparse_log_that_claims_a_terabyte_is_refused_by_its_headers(tmp_path):
    with (tmp_path / "log").open("wb") as log, (tmp_path / "image").open("wb") as image:
        log.write(log_of([(0, 0, A)])[:520] + struct.pack("<Q", 2**31))
        log.truncate(2**40 + 1024)
        image.truncate(2**40)
    with pytest.raises(UsageError, match="writes over 8 GiB"):
        exchange.import_log(tmp_path / "log", tmp_path / "image", tmp_path / "out", 4096)


@pytest.mark.parametrize(
    ("limit", "enough", "cause"),
    [
        ("TRACE_EVENTS", 10, "over 4 entries"),
        ("TRACE_SECTORS", 2, "over 1 sectors"),
        ("MARKS", 1, "over 0 marks"),
    ],
)
def test_a_log_past_a_limit_is_refused_and_leaves_nothing(tmp_path, monkeypatch, limit, enough, cause):
    monkeypatch.setattr(limits, limit, enough - 1)
    with pytest.raises(UsageError, match=cause):
        imported(tmp_path, GOOD)
    assert not (tmp_path / "imported").exists()
    monkeypatch.setattr(limits, limit, enough)
    assert len(imported(tmp_path, GOOD).events) == 5


FIELD_OFFSETS = st.sampled_from(
    [at + step for at in (512, 5120, 5632, 10240, 10752, 0) for step in (0, 8, 16, 24)]
)
FIELD_VALUES = st.one_of(
    st.integers(0, 39), st.sampled_from([1 << bit for bit in range(64)]), st.integers(0, 2**64 - 1)
).map(struct.Struct("<Q").pack)


@st.composite
def fuzzed_logs(draw):
    log = draw(overwritten(GOOD, FIELD_VALUES, edits=(1, 2, 3), offsets=FIELD_OFFSETS))
    return log[: draw(st.integers(0, len(log) - 1))] if draw(one_in(5)) else log


def test_a_fuzzed_log_is_refused_or_replays_as_a_naive_reader_has_it(tmp_path):
    outcomes, numbers = Counter(), itertools.count()

    @settings(max_examples=250)
    @given(fuzzed_logs())
    def check(log):
        (folder := tmp_path / str(next(numbers))).mkdir()
        tracemalloc.start()
        try:
            trace = imported(folder, log)
        except UsageError:
            outcomes["refused"] += 1
        else:
            outcomes["accepted"] += 1
            assert final_disk(trace) == replayed(log, bytes(SIZE))
        finally:
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        assert peak < 16 << 20

    check()
    assert_reached(outcomes, accepted=0.05, refused=0.25)


def test_show_prints_a_timeline_that_cannot_drive_a_terminal(cli, tmp_path):
    def fill(trace):
        trace.write(4096, A + B)
        trace.mark(Mark("ack", "key", "\x1b[2J"))
        trace.flush()
        trace.zero(0, 4096, fua=True, trim=True)

    captured(tmp_path / "cell", fill)
    rows = [line.split(maxsplit=2) for line in cli("trace", "show", "cell").stdout.splitlines()[4:]]
    assert [(cut, event) for cut, _, event in rows] == [
        ("1", "write sectors 1-2, 8,192 bytes"),
        ("2", r"ack key \x1b[2J  (1 write unflushed)"),
        ("3", "flush of 1 write"),
        ("4", "trim sector 0, 4,096 bytes, FUA"),
    ]


def test_inputs_that_are_not_what_they_should_be(cli, tmp_path):
    imported(tmp_path, GOOD)
    os.mkfifo(tmp_path / "pipe")
    subprocess.run(["qemu-img", "create", "-qf", "qcow2", tmp_path / "qcow2", "1M"], check=True)
    for log, image, out, cause in [
        ("pipe", "image", "new", "neither a file nor a block device"),
        ("log", "qcow2", "new", "not a raw image"),
        ("log", "log", "new", "whole 4096-byte sectors"),
        ("log", "image", "imported", "not an empty folder"),
    ]:
        with pytest.raises(UsageError, match=cause):
            exchange.import_log(tmp_path / log, tmp_path / image, tmp_path / out, 4096)
    assert (tmp_path / "imported/run.trace").exists()
    refusal = cli("trace", "show", "log")
    assert (refusal.status, "not a whole trace" in refusal.stderr) == (2, True)
