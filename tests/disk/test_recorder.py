"""The faults that a plan can give the disk."""

import pytest

from testbed.crash import io_errors
from testbed.disk.crash_states import BlockCrashModel
from testbed.disk.nbd import InjectedError
from testbed.disk.overlay import Overlay
from testbed.disk.recorder import Faults, Recorder
from testbed.trace.format import Trace

BLOCK = 4096


def recording(folder, faults=None):
    disk = Recorder(Overlay(16 * BLOCK, BLOCK), faults)
    disk.write(0, bytes(BLOCK))  # before the trace: it neither counts nor fails
    return disk, disk.start(folder / "trace")


def test_a_failed_write_changes_nothing_and_fails_once(tmp_path):
    disk, base = recording(tmp_path, Faults(fail_write=1))
    with pytest.raises(InjectedError):
        disk.write(0, b"a" * BLOCK)
    assert disk.read(0, BLOCK) == bytes(BLOCK)
    disk.write(BLOCK, b"b" * BLOCK)
    disk.stop()
    trace = Trace(tmp_path / "trace")
    assert list(BlockCrashModel(trace, base).written) == [1]
    assert io_errors.describe(trace) == "a write after the start"


@pytest.mark.parametrize(("ignore_flushes", "pending"), [(False, []), (True, [0, 1])])
def test_a_disk_that_ignores_flushes_ignores_fua_too(tmp_path, ignore_flushes, pending):
    disk, base = recording(tmp_path, Faults(ignore_flushes=ignore_flushes))
    disk.write(0, b"a" * BLOCK)
    disk.flush()
    disk.write(BLOCK, b"b" * BLOCK, fua=True)
    disk.stop()
    assert list(BlockCrashModel(Trace(tmp_path / "trace"), base).epochs[-1].choices) == pending
