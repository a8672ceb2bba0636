"""The rules for a second run, on a fake disk whose first sector holds one record."""

import pytest
from support.cells import run_faked
from support.fake_guest import FakeLauncher, read, save

from testbed.judge import later_life
from testbed.report import wording
from testbed.trace.marks import parse
from testbed.trace.restart import Restart


def run(folder, first, second, **tables):
    launcher = FakeLauncher({"run": first, "resume": second, "recover": read})
    workload = {"run": "run", "recover": "recover"} | ({"resume": "resume"} if second else {})
    crash = {"schedules": "quiet", "restart": True}
    return run_faked(folder, launcher, workload=workload, crash=crash, **tables).result()


def test_a_second_run_that_is_right_passes_and_what_needs_a_supervisor_is_named(tmp_path):
    result = run(tmp_path, save, None)
    assert (result.verdict, wording.restarts(result)) == ("pass", "1 of 3")
    assert [one.status for one in result.restarts] == ["explored", "impossible", "impossible"]
    assert "the supervisor cannot run" in result.notes[-1]


def test_a_second_run_must_sync_what_it_acknowledges(tmp_path):
    def forgets_to_flush(disk):
        yield "begin key 1"
        disk.write(0, b"1")
        yield "ack key 1"

    result = run(tmp_path, save, forgets_to_flush)
    assert [(one.kind, one.restart) for one in result.violations] == [("lost", "goes-on")]
    assert [one.durability for one in result.records] == ["fragile"]


@pytest.mark.parametrize(("only_after_a_crash", "verdict"), [(True, "fail"), (False, "inconclusive")])
def test_what_was_recovered_must_stay_unless_it_goes_with_no_crash_too(tmp_path, only_after_a_crash, verdict):
    def saves_and_closes(disk):
        yield from save(disk)
        disk.write(4096, b"closed")
        disk.flush()

    def wipes(disk):
        if not only_after_a_crash or disk.read(4096, 6) != b"closed":
            disk.write(0, b"\0")
            disk.flush()
        yield "point wiped"

    assert run(tmp_path, saves_and_closes, wipes).verdict == verdict


def killed_at_2(lines, recovered=()):
    marks = [(cut, parse(line.encode())) for cut, line in lines.items()]
    return later_life.history(Restart(2, "`fsync(f)`", None, 2, recovered=dict(recovered)), [], marks, 9, ())


def test_a_record_that_is_begun_again_after_a_kill_can_still_be_superseded():
    history = killed_at_2({1: "begin k 1", 3: "begin k 1", 4: "ack k 1", 5: "begin k 2", 6: "ack k 2"})
    assert history.allowed("k", "1") == [(1, 5)]


def test_what_a_killed_process_had_begun_does_not_excuse_the_loss_of_a_later_value():
    assert killed_at_2({1: "begin k 1", 3: "begin k 2", 4: "ack k 2"}).allowed("k", "1") == [(1, 3)]


def test_what_is_found_after_a_kill_is_no_phantom_unless_the_program_marks_begins():
    assert killed_at_2({4: "ack r2 1"}, {"r1": "1"}).allowed("r1", "1")
    assert not killed_at_2({3: "begin r2 1", 4: "ack r2 1"}, {"r1": "1"}).allowed("r1", "1")
