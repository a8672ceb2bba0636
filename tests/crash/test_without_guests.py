"""The parts of crashing that need no guest: moments, the faulty disk, printed acks, plans and fsck's words."""

import pytest

from testbed.crash import crash_points, io_errors
from testbed.disk.crash_states import BlockCrashModel
from testbed.disk.nbd import InjectedError
from testbed.disk.overlay import Overlay
from testbed.disk.recorder import Faults, Recorder
from testbed.errors import Inconclusive, UsageError
from testbed.judge.history import History
from testbed.plan import loader
from testbed.plan.tables.crash import CrashTable
from testbed.plan.tables.filesystems import FILESYSTEMS
from testbed.trace import marks
from testbed.trace.format import Trace
from testbed.workload.ack_pattern import PrintedAcks

BLOCK = 4096


def recording(folder, faults=None):
    disk = Recorder(Overlay(16 * BLOCK, BLOCK), faults)
    disk.write(0, bytes(BLOCK))  # before the trace: it neither counts nor fails
    return disk, disk.start(folder / "trace")


def trace_of(folder, *lines):
    disk, _ = recording(folder)
    for line in lines:
        disk.mark(marks.parse(line.encode()))
    disk.stop()
    return Trace(folder / "trace")


def test_trials_are_spread_over_the_acks_and_end_at_the_last(tmp_path):
    trace = trace_of(tmp_path, *(f"ack k{number}" for number in range(9)))
    assert [moment.count for moment in crash_points.choose(CrashTable(trials=3), trace)] == [3, 6, 9]


def test_every_point_is_struck_once_before_any_is_struck_twice(tmp_path):
    trace = trace_of(tmp_path, "point a", "point a", "point b", "ack k")
    chosen = crash_points.choose(CrashTable(at="points"), trace)
    assert [(moment.name, moment.count) for moment in chosen] == [("a", 1), ("b", 1), ("a", 2)]
    with pytest.raises(Inconclusive, match="run made none"):
        crash_points.choose(CrashTable(at="points"), trace_of(tmp_path, "ack k"))


def test_the_seed_fixes_the_random_moments(tmp_path):
    trace = trace_of(tmp_path, "begin k", "ack k")
    one, again, other = (crash_points.choose(CrashTable(at="random", seed=seed), trace) for seed in (1, 1, 2))
    assert one == again != other


@pytest.mark.parametrize(
    ("lines", "sound"),
    [
        (["ack a 1", "ack b 1"], True),
        (["begin a 1", "ack a 1", "begin a --deleted", "ack a --deleted"], True),
        (["ack a 1", "ack a --deleted"], False),
        (["ack a 1", "ack a 2", "ack a 1"], False),
        (["begin a 1", "ack a 1", "ack b 1"], False),
    ],
)
def test_a_live_crash_needs_begins_where_it_could_blame_a_correct_program(tmp_path, lines, sound):
    history = History([], trace_of(tmp_path, *lines).marks(), len(lines))
    if sound:
        crash_points.require_begins(history)
    else:
        with pytest.raises(Inconclusive, match="has no begin"):
            crash_points.require_begins(history)


def test_a_failed_write_changes_nothing_and_fails_once(tmp_path):
    disk, base = recording(tmp_path, Faults(fail_write=1))
    with pytest.raises(InjectedError):
        disk.write(0, b"a" * BLOCK)
    assert disk.read(0, BLOCK) == bytes(BLOCK)
    disk.write(BLOCK, b"b" * BLOCK)
    disk.stop()
    trace = Trace(tmp_path / "trace")
    assert list(BlockCrashModel(trace, base).written) == [1]
    assert io_errors.place(trace) == "a write after the start"


@pytest.mark.parametrize(("ignore_flushes", "pending"), [(False, []), (True, [0, 1])])
def test_a_disk_that_ignores_flushes_ignores_fua_too(tmp_path, ignore_flushes, pending):
    disk, base = recording(tmp_path, Faults(ignore_flushes=ignore_flushes))
    disk.write(0, b"a" * BLOCK)
    disk.flush()
    disk.write(BLOCK, b"b" * BLOCK, fua=True)
    disk.stop()
    assert list(BlockCrashModel(Trace(tmp_path / "trace"), base).epochs[-1].choices) == pending


def test_a_printed_ack_waits_for_the_end_of_its_line():
    printed = PrintedAcks(r"saved (?P<key>\S+)")
    assert list(printed.feed(b"noise\r\nsaved k1")) == []
    assert [(mark.key, mark.any_value) for mark in printed.feed(b"0\r\n")] == [("k10", True)]


def load(folder, tables):
    (folder / "plan.toml").write_text(f'[workload]\njournal = "append-log"\n{tables}')
    return loader.load(folder / "plan.toml").cells


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ('["writeback", "commit"]', ("commit", "writeback")),
        ('"commit, writeback"', ("commit", "writeback")),
        ('"none"', ()),
        ("[]", ()),
    ],
)
def test_provoke_takes_a_list_or_an_axis_value(tmp_path, written, meant):
    assert load(tmp_path, f"[crash]\nprovoke = {written}")[0].crash.provoke == meant


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ('[crash]\nprovoke = ["write-back"]', "Did you mean 'writeback'"),
        ("[crash]\nfail_write = -1", "fail_write"),
        ('[crash]\nmethod = "kill"\nfail_flush = 1', "Use method replay or reset"),
        ('[crash]\nmethod = "reset"\nsecond_crashes = 1', "needs method replay"),
        ('[crash]\nsecond_crashes = 1\n[gate]\ncoverage = "exhaustive"', "second_crashes"),
    ],
)
def test_a_fault_that_cannot_work_is_refused(tmp_path, tables, message):
    with pytest.raises(UsageError, match=message):
        load(tmp_path, tables)


@pytest.mark.parametrize("name", ["redis", "postgresql"])
def test_each_server_plan_has_both_controls(name):
    expected = [cell.expected for cell in loader.load(loader.find(name)).cells]
    assert (expected[0], expected[-1]) == ("pass", "fail")


def test_the_dirty_bit_of_vfat_does_not_excuse_other_damage():
    dirty = (
        "fsck.fat 4.2\nDirty bit is set. Fs was not properly unmounted.\n Automatically removing dirty bit.\n"
    )
    end = "\nLeaving filesystem unchanged.\n/dev/vdc: 2 files, 3/261627 clusters"
    assert not FILESYSTEMS["vfat"].finds_damage(1, dirty + end)
    assert FILESYSTEMS["vfat"].finds_damage(1, dirty + "Reclaimed 1 unused cluster (4096 bytes).\n" + end)
