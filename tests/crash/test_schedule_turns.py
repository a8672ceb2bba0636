"""What a cell's result says of its schedules. The fake guest stages each execution; e2e has the real ones."""

import itertools
import time
from random import Random
from unittest import mock

import pytest
from support.calls import call, returned, sync
from support.cells import run_faked
from support.fake_guest import SECTOR, FakeFiles, FakeLauncher

from testbed.base.cancellation import Cancellation
from testbed.check import after_crash
from testbed.check.tree_cache import TreeCache
from testbed.crash import audit
from testbed.errors import CommandFailed
from testbed.report import wording
from testbed.vm.agent.files import TreeDigest

NAMES = ["quiet", "commit", "writeback", "both", "slow"]
SAMPLE = {"coverage": "sample"}
NEEDS = pytest.mark.parametrize(("gate", "verdict"), [({}, "inconclusive"), (SAMPLE, "pass")])


def safe(disk, value=b"1"):
    yield f"begin key {value.decode()}"
    disk.write(0, value)
    disk.flush()
    yield f"ack key {value.decode()}"


def unflushed(disk, value=b"1"):
    yield f"begin key {value.decode()}"
    disk.write(0, value)
    yield f"ack key {value.decode()}"


def corrupt(disk):
    disk.write(0, b"9")
    disk.flush()
    yield from safe(disk)


def noisy(disk):
    yield from safe(disk)
    disk.write(SECTOR, b"x" * 3 * SECTOR)


def recover(disk):
    if (value := disk.read(0, 4 * SECTOR)[:1]) != b"\0":
        yield b"key %s\n" % value


def run(folder, programs=None, changes=1, recover=recover, supervised=True, **options):
    """`programs` are what the workload does under some schedules. Under the others it is `safe`."""
    order = iter(NAMES)
    options["crash"] = {"schedules": NAMES, **options.get("crash", {})}

    def workload(disk):
        for number in range(1, changes + 1):
            yield from (call(number), returned(number))
        yield from (sync(changes + 1, others_may_run=True), returned(changes + 1))
        yield from (programs or {}).get(next(order), safe)(disk)

    launcher = FakeLauncher({"run": workload, "recover": recover}, supervised=supervised)
    return run_faked(folder, launcher, **options).result()


def statuses(result):
    return [one.status for one in result.schedules]


def classes(result):
    return [record.durability for record in result.records]


def test_durable_and_exhaustive_speak_of_all_five(tmp_path):
    result = run(tmp_path)
    assert (result.verdict, classes(result), statuses(result)) == ("pass", ["durable"], ["explored"] * 5)
    assert wording.outcome(result) == "pass (every state)"
    assert result.coverage.exhaustive and wording.schedules(result) == ", ".join(NAMES)
    assert int(result.coverage.states) == sum(int(one.coverage.states) for one in result.schedules) == 15


@pytest.mark.parametrize("name", NAMES)
def test_a_loss_under_any_one_fails_the_cell(tmp_path, name):
    result = run(tmp_path, {name: unflushed})
    assert (result.verdict, [v.schedule for v in result.violations]) == ("fail", [name])
    assert [(record.durability, record.schedule) for record in result.records] == [("unflushed", name)]


def test_records_with_random_values_are_still_one_record(tmp_path):
    programs = {"commit": lambda disk: safe(disk, b"2"), "slow": lambda disk: unflushed(disk, b"3")}
    assert [(r.value, r.durability) for r in run(tmp_path, programs).records] == [("3", "unflushed")]


@pytest.mark.parametrize(
    ("coverage", "said"), [("basic", "pass (basic states)"), ("exhaustive", "inconclusive")]
)
def test_exhaustive_needs_every_state_of_every_schedule(tmp_path, coverage, said):
    result = run(tmp_path, {"both": noisy}, crash={"checks": 0}, gate={"coverage": coverage})
    assert (wording.outcome(result), classes(result), result.coverage.exhaustive) == (
        said,
        ["unproven"],
        False,
    )


@pytest.mark.parametrize(
    ("kinds", "met"), [(["lost"], False), (["lost", "phantom", "corrupt"], True), (["phantom"], False)]
)
def test_the_expected_kinds_are_those_of_all_schedules(tmp_path, kinds, met):
    expect = {"verdict": "fail", "kinds": kinds}
    result = run(tmp_path, {"quiet": unflushed, "commit": corrupt}, expect=expect)
    assert (result.verdict, result.as_expected) == ("fail", met)


@pytest.mark.parametrize(
    ("schedules", "gate", "said"),
    [
        ("all", {}, "inconclusive"),
        ("quiet slow", {}, "inconclusive"),
        ("all", SAMPLE, "pass (sample)"),
        ("slow", SAMPLE, "inconclusive"),
    ],
)
def test_without_the_supervisor_only_a_sample_passes(tmp_path, schedules, gate, said):
    result = run(tmp_path, supervised=False, crash={"schedules": schedules}, gate=gate)
    assert wording.outcome(result) == said
    assert "durable" not in classes(result) and not result.coverage.exhaustive
    assert "records no system calls" in (result.reason or result.notes[0])
    assert schedules != "all" or "writeback, both and slow were" in (result.reason or result.notes[0])


def test_a_lost_call_makes_the_cell_inconclusive(tmp_path):
    result = run(tmp_path, {"both": lambda disk: [call(9)]})
    assert (
        result.verdict == "inconclusive"
        and "lost a call" in result.reason
        and classes(result) == ["unproven"]
    )


@NEEDS
def test_a_run_that_fails_under_a_schedule_leaves_it_out(tmp_path, gate, verdict):
    def fails(disk):
        raise CommandFailed("run", 7, "too slow")

    result = run(tmp_path, {"slow": fails}, gate=gate)
    assert (result.verdict, statuses(result)[-1], classes(result)) == (verdict, "left-out", ["unproven"])
    assert "status 7" in (result.reason or result.notes[-1])


@pytest.mark.parametrize(("gate", "status"), [({}, "explored"), (SAMPLE, "sampled")])
def test_very_many_changes_are_sampled_only_for_a_sample(tmp_path, gate, status):
    result = run(tmp_path, changes=500, gate=gate)
    assert (result.verdict, statuses(result)) == ("pass", ["explored", status, status, status, "explored"])
    assert classes(result) == ["unproven" if gate else "durable"]


@pytest.mark.parametrize(
    ("gate", "quiet", "verdict"),
    [({}, safe, "inconclusive"), (SAMPLE, safe, "inconclusive"), ({}, unflushed, "fail")],
)
@pytest.mark.parametrize("stopped", ["deadline", "cancelled"])
def test_a_cell_that_is_stopped_after_the_quiet_execution_never_passes(
    tmp_path, gate, quiet, verdict, stopped
):
    cancellation = Cancellation(1000)

    def late(disk):
        if stopped == "deadline":
            cancellation.deadline = time.monotonic()
        else:
            cancellation.interrupted.set()
        yield from safe(disk)

    result = run(tmp_path, {"quiet": quiet, "writeback": late}, cancellation=cancellation, gate=gate)
    assert (result.verdict, result.stopped) == (verdict, stopped)
    assert statuses(result) == ["explored"] * 2 + ["left-out"] * 3
    assert "durable" not in classes(result)


@pytest.mark.parametrize("seed", range(12))
def test_a_recovery_that_forgets_half_of_the_time_never_passes(tmp_path, seed):
    coin = Random(seed)

    def flaky(disk):
        """The baseline's tree is not among those that it may forget."""
        if disk.read(SECTOR, 1) == b"\0" or coin.random() < 0.5:
            yield from recover(disk)

    def busy(disk):
        disk.write(SECTOR, b"1", fua=True)
        yield from safe(disk)
        disk.write(SECTOR, b"\0", fua=True)

    result = run(tmp_path, {"quiet": busy}, recover=flaky, crash={"seed": seed, "schedules": "quiet"})
    assert result.verdict != "pass" and "not deterministic" in result.notes[0]


def test_a_disagreement_that_breaks_no_promise_is_no_pass_either(tmp_path):
    numbers = itertools.count()

    def chatty(disk):
        yield from recover(disk)
        if (number := next(numbers)) >= 2:
            yield b"junk %d\n" % number

    result = run(tmp_path, recover=chatty, gate={"promises": "durable"})
    assert result.verdict == "inconclusive" and result.reason.startswith("recovery is not deterministic")


@NEEDS
def test_a_run_that_fails_only_under_the_supervisor_runs_without_it(tmp_path, gate, verdict):
    tries = itertools.count()

    def workload(disk):
        if next(tries) < 2:  # one with each of the supervisor's methods
            raise CommandFailed("run", 124, "")
        yield from safe(disk)

    result = run_faked(
        tmp_path, FakeLauncher({"run": workload, "recover": recover}, supervised=True), gate=gate
    ).result()
    assert (result.verdict, classes(result)) == (verdict, ["unproven"])
    assert "status 124" in (result.reason or result.notes[0])


def test_one_audit_serves_all_schedules_and_trees_that_differ_in_their_times_are_one(tmp_path, monkeypatch):
    """The second sector stands for the files' times, and the third for a tail that `recover` ignores."""
    clock = itertools.count(1)

    def digest(files, *_):
        value, times, tail = (files.stack.mounted.read(n * SECTOR, 1).hex() for n in range(3))
        return TreeDigest(times, value + tail)

    def writing(tail):
        def program(disk):
            disk.write(SECTOR, bytes([next(clock)]), fua=True)
            disk.write(2 * SECTOR, tail, fua=True)
            for value in b"abcdefgh":
                yield from safe(disk, bytes([value]))

        return program

    monkeypatch.setattr(FakeFiles, "digest", digest)
    monkeypatch.setattr(TreeCache, "worth_trying", lambda _: True)
    monkeypatch.setattr(audit, "_QUICK_RECOVERIES", 0)
    programs = dict.fromkeys(NAMES, writing(b"x")) | {"both": writing(b"y")}
    with mock.patch.object(after_crash, "run_all", wraps=after_crash.run_all) as recoveries:
        result = run(tmp_path, programs)
    trees, baseline = 2 * 9, 2
    assert result.coverage.audited == sum(one.coverage.audited for one in result.schedules) == 8
    assert trees <= recoveries.call_count - baseline - result.coverage.audited <= trees + 2


@pytest.mark.parametrize(("records", "budget", "is_said"), [(50, 0, True), (50, 1000, False), (5, 0, False)])
def test_basic_states_that_outlast_the_budget_are_announced(tmp_path, caplog, records, budget, is_said):
    def long(disk):
        for number in range(records):
            yield from safe(disk, bytes([ord("A") + number]))

    with caplog.at_level("INFO", "testbed"):
        result = run(tmp_path, {"quiet": long}, crash={"budget": budget})
    assert result.verdict == "pass"
    assert ("51 basic states are checked whatever the budget" in caplog.text) == is_said
    assert ("name fewer [crash] schedules" in caplog.text) == is_said


def test_the_limit_on_calls_is_not_reached_again_with_the_other_method(tmp_path, monkeypatch):
    monkeypatch.setattr("testbed.base.limits.CALLS", 1)
    executions = itertools.count()

    def workload(disk):
        next(executions)
        yield from (call(1), returned(1), call(2), returned(2))
        yield from safe(disk)

    launcher = FakeLauncher({"run": workload, "recover": recover}, supervised=True)
    result = run_faked(tmp_path, launcher).result()
    assert (result.verdict, next(executions)) == ("inconclusive", 2)
    assert "over the limit of 1," in result.reason


@pytest.mark.parametrize(
    ("schedules", "coverage", "said", "status"),
    [
        ("all", "basic", "pass (basic states)", "replaced"),
        ("all", "exhaustive", "inconclusive", "replaced"),
        ("any-order", "basic", "inconclusive", "left-out"),
    ],
)
def test_with_no_model_only_the_fixed_schedules_give_a_pass_and_nothing_is_durable(
    tmp_path, schedules, coverage, said, status
):
    def workload(disk):
        yield from (call(1), returned(1))
        yield from safe(disk)

    launcher = FakeLauncher({"run": workload, "recover": recover}, supervised=True)
    result = run_faked(
        tmp_path, launcher, crash={"schedules": schedules}, gate={"coverage": coverage}
    ).result()
    assert (wording.outcome(result), classes(result)) == (said, ["unproven"])
    assert statuses(result)[:2] == ["explored", status] and "all" not in wording.schedules(result)
    assert "the calls do not tell" in (result.reason or result.notes[0])


@pytest.mark.parametrize(
    "bad_runs", [{n} for n in range(3, 40, 4)] + [{n, n + 12} for n in range(3, 20, 4)], ids=str
)
def test_a_rare_loss_is_never_put_down_to_the_files_times(tmp_path, bad_runs):
    """Whichever check meets it: one of the search under any schedule, a second check, or the audit."""
    runs, lost = itertools.count(1), []

    def forgetful(disk):
        lines = list(recover(disk))
        if next(runs) in bad_runs and lines:
            lost.append(lines)
        else:
            yield from lines

    result = run(tmp_path, recover=forgetful)
    said = " ".join([result.reason or "", *result.notes])
    assert "files' times" not in said and "testbed itself" not in said
    assert (result.verdict == "pass") == (not lost), said
