"""No lucky pass: bugs that show only if the kernel acts between two calls, on real guests."""

import shutil

import pytest
from support.driving import WORKLOADS, classes, compile_static

from testbed.trace.format import EventKind, Trace

pytestmark = [pytest.mark.guest, pytest.mark.first_life]

# Each unsafe way, with the schedule that first shows it, and what its explanation says of the kernel.
UNSAFE = {
    "truncate-rewrite": (
        "any-order",
        "committed its metadata right after `openat(log, O_WRONLY|O_CREAT|O_TRUNC)`",
    ),
    "unlink-create": ("commit", "committed its metadata right after `unlink"),
    "two-renames": ("commit", "committed its metadata right after `rename"),
    "data-before-log": ("writeback", "wrote dirty data back right after `write("),
    "ack-races-sync": ("slow", "took long over `fsync(log)`"),
}


def pair_plan(program, file, ways, more=""):
    """xfs has the fewest states."""
    return f"""
        guest.files = "{file}"
        workload = {{ setup = "{program} setup", run = "{program} run", recover = "{program} recover" }}
        matrix = {{ filesystem = "xfs", way = {list(ways)} }}
        {more}
        """


def assert_caught(cell, schedule, sentence):
    first = cell["violations"][0]
    assert (cell["verdict"], first["schedule"], first["trace"]) == ("fail", schedule, schedule), cell
    assert f"The kernel {sentence}" in first["explanation"]


def test_a_static_program_with_threads(testbed):
    compile_static("pair", testbed.folder)
    plan = pair_plan("/files/pair", "pair", ["truncate-rewrite", "log-first"])
    run = testbed.run(plan)
    unsafe, safe = run.cells
    assert_caught(unsafe, *UNSAFE["truncate-rewrite"])
    assert unsafe["schedules"][0]["coverage"]["violating"] == "0"  # the quiet execution alone would pass
    assert (safe["verdict"], classes(safe), safe["coverage"]["exhaustive"]) == ("pass", {"durable"}, True)
    assert [one["status"] for one in safe["schedules"]] == ["explored"] * 2 + ["skipped"] * 3 + ["explored"]
    assert testbed("verify", run.folder).status == 0
    assert testbed("inspect", run.folder, unsafe["violations"][0]["id"]).status == 1


@pytest.mark.parametrize("way", list(UNSAFE)[1:])
def test_a_shell_script(testbed, way):
    """The benchmark's `known_answers` has every way in both languages, under all schedules."""
    shutil.copy(WORKLOADS / "pair.sh", testbed.folder)
    plan = pair_plan("sh /files/pair.sh", "pair.sh", [way], f'crash.schedules = "{UNSAFE[way][0]}"')
    assert_caught(testbed.run(plan).cell(), *UNSAFE[way])


def test_stores_to_a_mapping_are_written_back_at_the_next_sync(testbed):
    compile_static("pair", testbed.folder)
    run = testbed.run(
        pair_plan("/files/pair", "pair", ["mapped-data-before-log"], 'crash.schedules = "writeback"')
    )
    assert_caught(run.cell(), "writeback", "wrote dirty data back right before `msync(log, MS_SYNC)`")


def test_a_group_commit_that_counts_too_late(testbed):
    compile_static("group_commit", testbed.folder)
    right, wrong, wrong_with_syncfs = testbed.run("""
        guest.files = "group_commit"
        workload = { setup = ": > log", run = "/files/group_commit", recover = "cat log" }
        matrix = { filesystem = "xfs", way = ["count-first", "late-count"], sync = ["fdatasync", "syncfs"] }
        exclude.where = { way = "count-first", sync = "syncfs" }
        crash.schedules = "slow"
        """).cells
    assert (right["verdict"], classes(right)) == ("pass", {"durable"})
    assert_caught(wrong, "slow", "took long over `fdatasync(log)`")
    assert_caught(wrong_with_syncfs, "slow", "took long over `syncfs(/data)`")


def test_a_tail_of_zeroes_needs_both(testbed):
    (cell,) = testbed.run("""
        crash = { schedules = "commit writeback both", checks = 0 }
        gate.promises = "intact"
        [workload]
        run = "mark ack started; echo one >> log; echo two >> log"
        recover = "echo started; ! grep -qsaP '\\\\x00' log"
        """).cells
    assert_caught(
        cell,
        "both",
        "committed its metadata and wrote dirty data back right after `write(log, 4 bytes at 4)`",
    )


def test_no_timer_saves_a_slow_run_in_the_quiet_schedule(testbed):
    run = testbed.run("""
        crash = { checks = 0, schedules = "quiet" }
        workload = { run = "mkdir d; sleep 6; mark ack d", recover = "[ ! -e d ] || echo d" }
        """)
    events = Trace(run.folder / "cells" / run.cell()["name"] / "run.trace").events
    assert EventKind.FLUSH not in {event.kind for event in events}
    assert (run.status, classes(run.cell())) == (1, {"unsynced"})
