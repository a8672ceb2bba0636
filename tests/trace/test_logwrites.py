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
from support.exchanging import CLOSED, FLUSHED, SIZE, A, B, captured, imported
from support.logs import DISCARD, FLUSH, FUA, MARK, entries_of, log_of, qemu_io, replayed
from support.mutations import assert_reached, one_in, overwritten

from testbed.base import limits, spans
from testbed.disk import exchange
from testbed.disk.crash_state_disk import CrashStateDisk
from testbed.disk.crash_states import BlockCrashModel, CrashState
from testbed.disk.overlay import Overlay
from testbed.errors import UsageError
from testbed.trace import logwrites
from testbed.trace.format import EventKind, Trace
from testbed.trace.marks import Mark


def noise(name, length):
    """Bytes that differ for each name and in each sector, so that a misplaced write shows."""
    return hashlib.shake_128(str(name).encode()).digest(length)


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


def test_zeroes_do_not_count_towards_the_size_of_a_log(tmp_path):
    size = 9 * limits.GiB
    exchange.export(captured(tmp_path / "cell", lambda trace: trace.zero(0, size), size), tmp_path / "out")
    exchange.import_log(tmp_path / "out/writes.log", tmp_path / "out/base.img", tmp_path / "back", 4096)
    writes = [event for event in Trace(tmp_path / "back/run.trace").events if event.writes]
    assert {event.kind for event in writes} == {EventKind.ZERO}
    assert spans.union((e.offset, e.offset + e.length - 1) for e in writes) == [(0, size - 1)]


def test_data_after_a_hole_is_not_taken_for_zeroes(tmp_path):
    with (tmp_path / "log").open("wb") as log, (tmp_path / "image").open("wb") as image:
        log.write(log_of([(0, 0, bytes(limits.MiB))])[:1024])
        log.seek(1024 + limits.MiB - 1)
        log.write(b"x")
        image.truncate(limits.MiB)
    exchange.import_log(tmp_path / "log", tmp_path / "image", tmp_path / "out", 4096)
    assert final_disk(Trace(tmp_path / "out/run.trace")).lstrip(b"\0") == b"x"


def test_an_export_has_no_discard_that_replay_log_would_skip(tmp_path):
    path = captured(tmp_path / "cell", lambda trace: trace.zero(4096, 200 << 20, trim=True), limits.GiB)
    exchange.export(path, tmp_path / "out")
    with (tmp_path / "out/writes.log").open("rb") as file:
        found = [
            (e.offset, e.length) for e in logwrites.Log(file, limits.GiB).entries() if e.flags == DISCARD
        ]
    assert found == [(4096, 128 << 20), (4096 + (128 << 20), 72 << 20)]


def test_the_log_of_a_qemu_that_was_killed_is_refused(tmp_path):
    (tmp_path / "disk").write_bytes(bytes(SIZE))
    qemu_io(tmp_path / "disk", tmp_path / "log", ["write 0 4k", "flush", "write 4k 4k"], killed=True)
    with pytest.raises(UsageError, match=r"goes on after entry 2.*the first 5,632 bytes"):
        imported(tmp_path, (tmp_path / "log").read_bytes())


COUNTED = [(0, 0, A), FLUSHED, (0, MARK, "ack key")]


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (log_of([*COUNTED, (8, 0, B), FLUSHED], counted=3) + bytes(4096), "goes on after entry 3"),
        (log_of([*COUNTED, (8, 0, B)], counted=3)[:-100], "goes on after entry 3"),
        (log_of(COUNTED) + bytes(512) + B, "goes on after entry 3"),
        (log_of([(0, 0, A)], counted=0), "goes on after entry 0"),
        (log_of([CLOSED, (8, DISCARD, 8), (8, 0, B)], counted=1), "goes on after entry 1"),
        (log_of([*COUNTED, (8, FUA, B[:512] + bytes(3584))]), "last write may be torn"),
        (log_of([FLUSHED], counted=2) + struct.pack("<QQ16x", 0, 1) + B, "that of an older log"),
    ],
    ids=["whole", "torn", "header missing", "none counted", "appended", "counted first", "old superblock"],
)
def test_no_part_of_a_log_is_taken_for_the_whole(tmp_path, log, cause):
    with pytest.raises(UsageError, match=f"{cause}.*Record it again"):
        imported(tmp_path, log)
    assert not (tmp_path / "imported").exists()


@pytest.mark.parametrize("older", [B, log_of([(8, 0, B), FLUSHED, CLOSED])[512:]], ids=["data", "entries"])
def test_what_an_older_log_left_after_the_closing_mark_is_ignored(tmp_path, older):
    trace = imported(tmp_path, log_of([(0, 0, A), CLOSED]) + older)
    assert [event.kind for event in trace.events] == [EventKind.WRITE, EventKind.MARK]


@pytest.mark.parametrize(
    ("entries", "said"),
    [
        ([(8, FUA, B), (8, 0, A), FLUSHED, CLOSED], "cannot order a FUA write"),
        ([(8, FUA, B), (0, MARK, "m"), (15, DISCARD, 8), CLOSED], "(1 place, the first at byte 7,680)"),
        ([(8, FUA, B), (0, 0, A), (16, 0, A), FLUSHED, CLOSED], ""),
        ([(8, FUA, B), FLUSHED, (8, 0, A), FLUSHED, CLOSED], ""),
        ([(8, 0, A), FLUSHED, (8, FUA, B), (8, FUA, A), CLOSED], ""),
        (COUNTED, "last writes may be missing"),
    ],
)
def test_an_import_says_what_the_log_leaves_unknown(cli, tmp_path, entries, said):
    (tmp_path / "log").write_bytes(log_of(entries))
    (tmp_path / "image").write_bytes(bytes(SIZE))
    done = cli("trace", "import", "log", "--base", "image", "--out", "trace")
    assert (done.status, said in done.stderr, bool(done.stderr)) == (0, True, bool(said))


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
        (log_of([(0, MARK, "ack key\0[1]")]), "malformed mark"),
        (log_of([(0, MARK, 'ack key\0{"verb":1}')]), "malformed mark"),
        (GOOD[:8000], "truncated, inside entry 3 of 5"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_log_is_refused_and_leaves_nothing(tmp_path, log, cause):
    with pytest.raises(UsageError, match=cause):
        imported(tmp_path, log)
    assert not (tmp_path / "imported").exists()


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


def test_a_log_with_too_much_data_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "TRACE_BYTES", len(A + B))
    with pytest.raises(UsageError, match="too large"):
        imported(tmp_path, GOOD)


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
