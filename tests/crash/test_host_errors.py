"""Mishaps that need exact timing, staged with a stand-in for the guest. None may end as a pass or a failure."""

import errno
import itertools
from contextlib import suppress
from types import SimpleNamespace

import pytest

from testbed.base.cancellation import Cancellation
from testbed.base.slots import Slots
from testbed.crash.check_pool import Crew
from testbed.crash.methods import crash
from testbed.crash.session import Study
from testbed.disk.crash_states import CrashState
from testbed.disk.overlay import Overlay
from testbed.errors import Cancelled, GuestLost, HostError, Inconclusive, reason_for
from testbed.plan.loader import cells_of
from testbed.plan.tables.filesystems import Filesystem
from testbed.search.explorer import Probe
from testbed.trace import marks
from testbed.trace.format import Note, TraceWriter
from testbed.vm.agent.command import Stop
from testbed.workload import fsck, remote
from testbed.workload.recovery import Checker

SECTOR = 4096
FULL = OSError(errno.ENOSPC, "No space left on device")
ALONE = remote.Scenario(None, 0, 0)


class Running:
    """A command is a generator: it is given the disk, and yields marks as text and output as bytes."""

    out_of_memory, refused_mark, output, errors = False, None, "", ""

    def __init__(self, command, steps):
        self._command, self._steps, self.status = command, steps, None

    def wait(self, *_):
        for step in self._steps:
            if isinstance(step, bytes):
                self._command.on_stdout(step)
            elif self._command.on_mark(marks.parse(step.encode())) == Stop.HOLD:
                return True
        self.status = 0
        return True

    def _nothing(self, *_, **__):
        pass

    provoke = await_provoked = end = abandon = _nothing


class Guest:
    console = SimpleNamespace(text="")

    def __init__(self, commands):
        self._commands, self._inserted, self._mounted = commands, None, None

    def insert(self, disk):
        self._inserted = disk

    def mount(self, *_):
        self._mounted = self._mounted or self._inserted  # as a kernel's caches would have it

    def release(self, *_):
        self._mounted = None

    def start(self, command):
        return Running(command, self._commands[command.line](self._mounted))

    def _nothing(self, *_):
        pass

    reset = release
    sync = digest = check_health = await_boot = close = _nothing


def save(disk):
    yield "begin key 1"
    disk.write(0, b"1")
    disk.flush()
    yield "point saved"
    yield "ack key 1"


def read(disk):
    if disk.read(0, 1) == b"1":
        yield b"key 1\n"


def study_of(folder, run=save, recover=read, slots=None, **tables):
    (cell,) = cells_of({"workload": {"run": "run", "recover": "recover"}, **tables}, folder)
    launcher = SimpleNamespace(
        start=lambda: Guest({"run": run, "recover": recover}),
        formatted=lambda guest: Overlay(4 * SECTOR, SECTOR),
        upload_payload=lambda guest: None,
    )
    return Study(Checker(cell, launcher, folder / "log"), folder, slots or Slots(), Cancellation())


def judged(study):
    try:
        if base := study.prepare():
            crash(study, base)
    except (Inconclusive, HostError, Cancelled, OSError) as error:
        study.evidence.problem = reason_for(error)
    return study.judgement()


@pytest.mark.parametrize("method", ["kill", "reset"])
@pytest.mark.parametrize(("passings", "verdict"), [(2, "pass"), (1, "inconclusive")])
def test_a_point_that_only_the_control_reached_is_not_a_pass(tmp_path, method, passings, verdict):
    executions = itertools.count()

    def run(disk):
        reaches = next(executions) < passings
        return (step for step in save(disk) if reaches or step != "point saved")

    result = judged(study_of(tmp_path, run, crash={"method": method, "at": "points"}))
    assert result.verdict == verdict
    assert verdict == "pass" or "exited before the point 'saved'" in result.reason


@pytest.mark.parametrize("method", ["replay", "kill", "reset"])
@pytest.mark.parametrize("error", [FULL, Cancelled("stop"), GuestLost("QEMU was killed")], ids=repr)
def test_a_host_error_in_any_check_is_retried_or_inconclusive(tmp_path, method, error):
    for unlucky in itertools.count():
        checks = itertools.count()

        def recover(disk, checks=checks, unlucky=unlucky):
            if next(checks) == unlucky:
                raise error
            yield from read(disk)

        result = judged(study_of(tmp_path, recover=recover, crash={"method": method}))
        struck = next(checks) > unlucky
        assert result.verdict == ("inconclusive" if struck and not isinstance(error, GuestLost) else "pass")
        assert not result.violations
        if not struck:
            break
    assert unlucky >= 3


@pytest.mark.parametrize(("full", "verdict"), [(False, "pass"), (True, "inconclusive")])
def test_an_event_that_missed_the_trace_is_not_forgotten(tmp_path, monkeypatch, full, verdict):
    def note(writer, note):
        if full:
            raise FULL

    def run(disk):
        yield from save(disk)
        with suppress(OSError):  # as the destination's threads do, since their clients vanish
            disk.note(Note("destination", {}))

    monkeypatch.setattr(TraceWriter, "note", note)
    result = judged(study_of(tmp_path, run))
    assert result.verdict == verdict
    assert not full or "No space left" in result.reason


def test_a_check_after_a_host_error_does_not_see_the_disk_before(tmp_path):
    """The error of a check that was made ahead, and then not needed, reaches nobody."""

    def no_sockets():
        raise OSError(errno.EMFILE, "Too many open files")

    checker, saved = study_of(tmp_path).checker, Overlay(SECTOR, SECTOR)
    saved.write(0, b"1")
    with pytest.raises(OSError, match="Too many"):
        checker.check(Overlay(SECTOR, SECTOR), remote.Scenario(None, 0, 0, no_sockets))
    assert checker.check(saved, ALONE).observation.held == {"key": "1"}


def test_a_full_disk_strands_no_spare_guest(tmp_path, monkeypatch):
    discarded = []

    def discard(checker):
        discarded.append(checker)
        raise FULL

    study = study_of(tmp_path, slots=Slots(2))
    study.coverage.checks = 100
    monkeypatch.setattr(Checker, "discard_guest", discard)
    explorer = SimpleNamespace(identity=lambda probe: probe.cut)
    probes = (Probe(0, cut, CrashState(cut)) for cut in range(3))
    with pytest.raises(OSError, match="No space"), Crew(study) as crew:
        list(crew.results(explorer, probes, lambda probe: True, lambda checker, probe: None))
    assert len(discarded) == 2
    assert [study.slots.take_spare() for _ in range(3)] == [True, True, False]


@pytest.mark.parametrize("step", [fsck.damage, fsck.repair])
def test_an_fsck_that_is_killed_gives_no_verdict(step):
    def exiting(status):
        return SimpleNamespace(device="vdc", tool=lambda *_: (status, ""), release=lambda _: None)

    step(exiting(1), Filesystem(type="ext2"), 1)
    with pytest.raises(Inconclusive, match="died of signal 9"):
        step(exiting(-9), Filesystem(type="ext2"), 1)


@pytest.mark.parametrize("method", ["replay", "reset"])
def test_a_violation_is_not_forgotten_because_a_second_check_saw_it(tmp_path, method):
    """Each check but one shows a new phantom, which is not promised against. That one loses the record."""
    for unlucky in itertools.count(2):  # after the base and the control
        checks = itertools.count()

        def recover(disk, checks=checks, unlucky=unlucky):
            number = next(checks)
            yield from () if number == unlucky else read(disk)
            if number >= 2 and disk.read(0, 1) == b"1":
                yield b"junk-%d\n" % number

        def run(disk):
            yield "begin key 1"
            disk.write(0, b"1", fua=True)
            yield "ack key 1"

        study = study_of(tmp_path, run, recover, crash={"method": method}, gate={"promises": "durable"})
        result = judged(study)
        lossy = any("key" not in seen.held and seen.held for seen in study.evidence.observations)
        assert result.verdict == ("inconclusive" if lossy else "pass"), unlucky
        if next(checks) <= unlucky:
            break
    assert unlucky >= 5
