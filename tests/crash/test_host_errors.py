"""Mishaps that need exact timing, staged with the fake guest. None may end as a pass or a failure."""

import errno
import itertools
from contextlib import suppress
from dataclasses import replace

import pytest
from support.cells import WORKLOAD, run_faked, session_of
from support.fake_guest import SECTOR, FakeGuest, FakeLauncher, read, save

from testbed.base.slots import Slots
from testbed.check import fsck
from testbed.check.check import Check
from testbed.crash.check_pool import CheckPool
from testbed.crash.spare_guests import SpareGuests
from testbed.disk.crash_states import CrashState
from testbed.disk.overlay import Overlay
from testbed.errors import Cancelled, GuestLost, Inconclusive
from testbed.plan.tables.filesystems import Filesystem
from testbed.search.explorer import Probe
from testbed.trace.format import Note, TraceWriter
from testbed.workload import remote
from testbed.workload.cell_guest import CellGuest

FULL = OSError(errno.ENOSPC, "No space left on device")


@pytest.fixture
def session(tmp_path):
    with session_of(tmp_path, {"workload": WORKLOAD}, FakeLauncher({"run": save, "recover": read})) as ready:
        yield ready


@pytest.mark.parametrize("method", ["kill", "reset"])
@pytest.mark.parametrize(("passings", "verdict"), [(2, "pass"), (1, "inconclusive")])
def test_a_point_that_only_the_baseline_reached_is_not_a_pass(tmp_path, method, passings, verdict):
    executions = itertools.count()

    def run(disk):
        reaches = next(executions) < passings
        return (step for step in save(disk) if reaches or step != "point saved")

    result = run_faked(tmp_path, run=run, crash={"method": method, "at": "points"}).result()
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

        result = run_faked(tmp_path, recover=recover, crash={"method": method}).result()
        raised = next(checks) > unlucky
        assert result.verdict == ("inconclusive" if raised and not isinstance(error, GuestLost) else "pass")
        assert not result.violations
        if not raised:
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
    result = run_faked(tmp_path, run=run).result()
    assert result.verdict == verdict
    assert not full or "No space left" in result.reason


def test_a_check_after_a_host_error_does_not_see_the_disk_before(session):
    """The error of a check that was made ahead, and then not needed, reaches nobody."""

    def no_sockets():
        raise OSError(errno.EMFILE, "Too many open files")

    recovery, saved = session.recovery, Overlay(SECTOR, SECTOR)
    saved.write(0, b"1")
    with pytest.raises(OSError, match="Too many"):
        recovery.check(Check(Overlay(SECTOR, SECTOR), remote.Scenario(None, 0, 0, no_sockets)))
    assert recovery.check(Check(saved, remote.Scenario(None, 0, 0))).observation.values == {"key": "1"}


def test_a_full_disk_strands_no_spare_guest(session, monkeypatch):
    discarded = []

    def discard(guest):
        discarded.append(guest)
        raise FULL

    session = replace(session, spares=SpareGuests(session.guest, Slots(2)))
    probes = (Probe(0, cut, CrashState(cut)) for cut in range(3))
    with monkeypatch.context() as patch:
        patch.setattr(CellGuest, "discard", discard)
        with pytest.raises(OSError, match="No space"), session.spares, CheckPool(session, checks=100) as pool:
            list(
                pool.results(
                    probes, lambda probe: probe.cut, lambda probe: True, lambda recovery, probe: None
                )
            )
    assert len(discarded) == 2
    assert [session.spares.slots.take_spare() for _ in range(3)] == [True, True, False]


@pytest.mark.parametrize("step", [fsck.damage, fsck.repair])
def test_an_fsck_that_is_killed_gives_no_verdict(step):
    def guest(status):
        made = FakeGuest({}, tool_status=status)
        made.stack.volumes = [
            made.stack.volumes[0].model_copy(update={"filesystem": Filesystem(type="ext2", repair=True)})
        ]
        return made

    step(guest(1), 1)
    with pytest.raises(Inconclusive, match="died of signal 9"):
        step(guest(-9), 1)


@pytest.mark.parametrize("method", ["replay", "reset"])
def test_a_violation_is_not_forgotten_because_a_second_check_saw_it(tmp_path, method):
    """Each check but one shows a new phantom, which is not promised against. That one loses the record."""
    for unlucky in itertools.count(2):  # after the two checks of the baseline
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

        cell = run_faked(
            tmp_path, run=run, recover=recover, crash={"method": method}, gate={"promises": "durable"}
        )
        lossy = any("key" not in seen.values and seen.values for seen in cell.evidence().observations)
        assert ("lost" in {violation.kind for violation in cell.result().violations}) == lossy, unlucky
        # Under replay, the phantoms alone show that recovery is not deterministic.
        assert cell.result().verdict == ("inconclusive" if lossy or method == "replay" else "pass"), unlucky
        if next(checks) <= unlucky:
            break
    assert unlucky >= 5
