"""The holds of the schedule `slow`, on real guests. Each unsafe program has a safe twin."""

import pytest
from support.driving import classes, compile_static, kinds

from testbed.explain import held_call
from testbed.store.cell_folder import CellFolder

pytestmark = [pytest.mark.guest, pytest.mark.first_life]

TIMEOUT = "took so long over `fsync(log)` that other threads' timeouts ran out"
WRITE = "held a thread just before `pwrite64(log, 1 byte at 0)` while other threads ran ahead"


def long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


def race(testbed, way, safe=("no", "yes"), more=""):
    compile_static("races", testbed.folder)
    return testbed.run(f"""
        guest.files = "races"
        workload = {{ setup = "touch log other", run = "/files/races", recover = "grep -ao '[xy]' log || :" }}
        crash = {{ schedules = "quiet slow", checks = 0 }}
        matrix = {{ way = "{way}", safe = {list(safe)}{more} }}
        """)


def record_of(run, cell, trace):
    return CellFolder(run.folder / "cells" / cell["name"]).record(trace)


def slow(cell):
    return cell["schedules"][-1]


@pytest.mark.parametrize(
    ("way", "more", "sentence"),
    [
        ("twice", "", TIMEOUT),
        ("two-writes", "", WRITE),
        *(long(way, "", TIMEOUT) for way in ("poll", "select", "alarm", "timerfd", "clock")),
        long("flusher", "", WRITE),
        long("rename", "", "held a thread just before `rename(other, log)`"),
        *(long("impatient", more, TIMEOUT) for more in (", changes = 2000", ', traces = "yes"')),
        long("group-commit", ", changes = 2000", WRITE),
        long("group-commit", ', traces = "yes"', "just before `pwrite64(log)`"),  # it has no results
    ],
)
def test_a_race_is_caught_and_its_twin_passes(testbed, way, more, sentence):
    run = race(testbed, way, more=more)
    unsafe, safe = run.cells
    first = unsafe["violations"][0]
    assert (unsafe["verdict"], kinds(unsafe), first["schedule"]) == ("fail", {"lost"}, "slow")
    assert sentence in held_call.sentence(record_of(run, unsafe, first["trace"]), first["cut"])
    # The twin of `rename` has one thread at each sync, unless the other has not quite exited.
    assert safe["verdict"] == "pass"
    assert slow(safe)["status"] in (("skipped", "explored") if way == "rename" else ("explored",))


@pytest.mark.parametrize("way", [long("spin"), long("yield")])
def test_a_thread_that_spins_is_not_waited_for(testbed, way):
    run = race(testbed, way, ["yes"])
    assert (run.cell()["verdict"], slow(run.cell())["status"]) == ("pass", "explored")
    assert "idle" in {hold.ended for hold in record_of(run, run.cell(), "slow").holds}


def test_a_loop_of_syncs_is_held_again_only_at_a_file_that_has_changed(testbed):
    run = testbed.run("""
        crash = { schedules = "quiet slow", checks = 0 }
        [workload]
        setup = "touch log $(seq -f old%g 40); sleep 2"
        run = "sleep 60 & mark begin x v; echo x v > log; sync old* log; mark ack x v"
        recover = "cat log"
        """)
    record = record_of(run, run.cell(), "slow")
    held = [record.calls[one.last_call].call for one in record.holds if one.before == "sync" and one.ended]
    assert run.cell()["verdict"] == "pass"
    assert [call.file.path.startswith("/data/old") for call in held] == [True] * 4 + [False]


def test_a_loop_that_keeps_syncing_one_unchanged_file_is_held_each_time(testbed):
    run = testbed.run("""
        crash = { schedules = "quiet slow", checks = 0 }
        [workload]
        setup = "touch log; sleep 2"
        run = "sleep 60 & sync $(yes log | head -7); mark begin x v; echo x v > log; sync log; mark ack x v"
        recover = "cat log"
        """)
    holds = record_of(run, run.cell(), "slow").holds
    assert sum(one.before == "sync" and not one.ended for one in holds) == 7 + 1


@pytest.mark.long
def test_a_hold_that_gives_up_leaves_the_schedule_uncovered(testbed):
    cell = race(testbed, "count", ["yes"]).cell()
    assert (cell["verdict"], slow(cell)["status"], classes(cell)) == ("inconclusive", "sampled", {"unproven"})
    assert "stayed busy" in slow(cell)["reason"]


@pytest.mark.long
def test_a_hold_outlasts_a_thread_that_computes(testbed):
    cell = race(testbed, "compute", ["no"]).cell()
    assert (kinds(cell), cell["violations"][0]["schedule"]) == ({"lost"}, "slow")


@pytest.mark.long
def test_a_script_that_stops_when_a_change_is_late_still_passes(testbed):
    (cell,) = testbed.run("""
        crash = { schedules = "quiet slow", checks = 0 }
        [workload]
        setup = "touch a"
        run = "mark begin a 1; echo 1 1<> a & sleep 0.5; [ -s a ] || exit 3; wait; sync a; mark ack a 1"
        recover = "[ ! -s a ] || echo a $(cat a)"
        """).cells
    assert (cell["verdict"], slow(cell)["status"]) == ("pass", "skipped")


def test_one_thread_skips_the_schedule(testbed):
    (cell,) = testbed.run("""
        crash = { schedules = "quiet slow", checks = 0 }
        workload.run = "mkdir d; /bin/echo 1 > d/f; (echo 2 >> d/f); sync; mark ack d"
        workload.recover = "ls | grep -x d || :"
        """).cells
    assert slow(cell)["status"] == "skipped" and "no other thread" in slow(cell)["reason"]
