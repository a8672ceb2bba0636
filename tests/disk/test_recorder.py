"""The faults that a plan can give the disk."""

import pytest

from testbed.crash.crash_points import name_failed_requests
from testbed.disk.crash_states import BlockCrashModel
from testbed.disk.nbd import InjectedError
from testbed.disk.overlay import Overlay
from testbed.disk.recorder import Recorder
from testbed.faults.failed_request import FailedWrite
from testbed.faults.ignored_flushes import IgnoredFlushes
from testbed.trace.format import Trace

BLOCK = 4096


def recording(folder, faults):
    disk = Recorder(Overlay(16 * BLOCK, BLOCK), faults)
    disk.write(0, bytes(BLOCK))  # before the trace: it neither counts nor fails
    return disk, disk.start(folder / "trace")


def test_a_failed_write_changes_nothing_and_fails_once(tmp_path):
    disk, base = recording(tmp_path, [FailedWrite(1)])
    with pytest.raises(InjectedError):
        disk.write(0, b"a" * BLOCK)
    assert disk.read(0, BLOCK) == bytes(BLOCK)
    disk.write(BLOCK, b"b" * BLOCK)
    disk.stop()
    trace = Trace(tmp_path / "trace")
    assert list(BlockCrashModel(trace, base).written) == [1]
    assert name_failed_requests(trace) == "a write after the start"


@pytest.mark.parametrize(("faults", "pending"), [([], []), ([IgnoredFlushes(True)], [0, 1])])
def test_a_disk_that_ignores_flushes_ignores_fua_too(tmp_path, faults, pending):
    disk, base = recording(tmp_path, faults)
    disk.write(0, b"a" * BLOCK)
    disk.flush()
    disk.write(BLOCK, b"b" * BLOCK, fua=True)
    disk.stop()
    assert list(BlockCrashModel(Trace(tmp_path / "trace"), base).epochs[-1].choices) == pending
