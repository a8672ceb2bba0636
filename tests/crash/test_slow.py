"""Which executions the schedule `slow` makes, and which it explores. The fake guest stages each one's holds."""

import pytest
from support.calls import call, returned, sync
from support.cells import run_faked
from support.fake_guest import FakeLauncher

from testbed.capture.holding import Holding, Holds

SYNC, WRITE, OTHER_WRITE = 11, 22, 33  # call sites


def hold(site, before="sync", **fields):
    return {
        "event": "hold",
        "thread": 9,
        "site": site,
        "name": "f",
        "before": before,
        "last_call": 2,
    } | fields


def plain(disk):
    yield "begin key 1"
    disk.write(0, b"1")
    disk.flush()
    yield "ack key 1"


def held(site, before="sync", ended="blocked", overtaken=False, **fields):
    def program(disk):
        yield hold(site, before)
        yield from ["point ahead"] * overtaken
        yield hold(site, before, ended=ended, **fields)

    return program


def recover(disk):
    if disk.read(0, 512)[:1] == b"1":
        yield b"key 1\n"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Each argument lists the holds of one execution. Returns the outcome, the traces, and each one's orders."""
    orders, options = [], Holding.options.fget
    monkeypatch.setattr(Holding, "options", property(lambda own: orders.append(own) or options(own)))

    def run(*executions, at_syncs=True, at_changes=False):
        staged = iter([[], *executions])

        def workload(disk):
            yield from (call(1, others_may_run=at_changes), returned(1))
            yield from (sync(2, others_may_run=at_syncs), returned(2))
            for program in next(staged):
                yield from program(disk)
            yield from plain(disk)

        launcher = FakeLauncher({"run": workload, "recover": recover}, supervised=True)
        folder = run_faked(tmp_path, launcher, crash={"schedules": "quiet slow"})
        traces = sorted(path.stem for path in folder.path.glob("slow*.trace"))
        return folder.result().schedules[-1].status, traces, [(one.holds, one.sites) for one in orders[1:]]

    return run


def test_one_thread_needs_no_execution(run):
    assert run(at_syncs=False) == ("skipped", [], [])


def test_with_no_sleeper_no_hold_is_patient(run):
    assert run([held(SYNC)]) == ("explored", ["slow"], [(Holds.SYNCS, set())])


@pytest.mark.parametrize(("overtaken", "traces"), [(False, ["slow"]), (True, ["slow", "slow-2"])])
def test_a_patient_hold_is_explored_only_if_it_was_overtaken(run, overtaken, traces):
    first = [
        held(1, saw_sleepers=True),
        held(SYNC, saw_sleepers=True),
    ]  # only the second is last before a mark
    orders = [(Holds.SYNCS, set()), (Holds.PATIENTLY, {SYNC})]
    assert run(first, [held(SYNC, overtaken=overtaken)]) == ("explored", traces, orders)


def test_changes_that_nothing_overtakes_add_nothing(run):
    staged = [held(WRITE, "change"), held(OTHER_WRITE, "change")]
    assert run(staged, at_syncs=False, at_changes=True) == ("skipped", [], [(Holds.CHANGES, set())])


def test_a_change_is_held_again_if_the_others_had_already_run_ahead(run):
    first = [held(WRITE, "change", overtaken=True), held(OTHER_WRITE, "change")]
    second = [held(OTHER_WRITE, "change", overtaken=True)]
    orders = [(Holds.CHANGES, set()), (Holds.CHANGES, {WRITE})]
    assert run(first, second, at_syncs=False, at_changes=True) == ("explored", ["slow", "slow-2"], orders)


def test_sites_without_end_leave_the_schedule_uncovered(run):
    staged = [[held(site, "change", overtaken=True), held(site + 1, "change")] for site in range(20)]
    assert run(*staged, at_syncs=False, at_changes=True)[0] == "sampled"


def test_a_hold_that_gave_up_leaves_the_schedule_uncovered(run):
    assert run([held(SYNC, ended="gave-up")])[0] == "sampled"
