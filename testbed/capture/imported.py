"""Preparing a cell from an imported trace: there is no `setup` and no `run`, only what they left."""

import shutil
import tarfile
from pathlib import Path

from testbed.capture.baseline import Prepared
from testbed.check.check import Check
from testbed.check.runner import RecoveryRunner
from testbed.disk import exchange
from testbed.disk.crash_state_disk import CrashStateDisk
from testbed.judge.evidence import Baseline
from testbed.judge.oracle import Oracle
from testbed.store.cell_folder import BASELINE_TRACE, CellFolder
from testbed.trace import log_doubts
from testbed.workload import remote
from testbed.workload.cell_guest import CellGuest

_TRACE, _BASE = "trace", "base"

_LIMITS = (
    "The trace was imported. Its crash states follow the log's order, in which a write that was not flushed may "
    "come later than it was sent: a record that is called unsynced may be only unflushed. With no crash, the "
    "disk is taken to be the whole log replayed."
)
_NO_ACKS = (
    "It acknowledges nothing, so it shows only whether each state mounts and recovers, with what recover "
    "printed on the base."
)


def pack(trace: Path, target: Path) -> None:
    """Archive a trace with its base disk, so that a run can be resumed or sent to a worker without them."""
    with tarfile.open(target, "w") as archive:
        for name, path in ((_TRACE, trace), (_BASE, exchange.base_of(trace))):
            member = tarfile.TarInfo(name)
            member.size = path.stat().st_size
            with path.open("rb") as file:
                archive.addfile(member, file)


def prepare(guest: CellGuest, folder: CellFolder, oracle: Oracle, packed: Path) -> Prepared:
    """Check the baseline of an imported trace. The cell's folder ends up as if the trace had been captured."""
    _unpack(packed, folder)
    model, recovery = folder.crash_model(BASELINE_TRACE), RecoveryRunner(guest)
    (scenario,) = remote.scenarios(guest.cell, model.trace)
    doubts = log_doubts.told_in(model.trace)
    before = recovery.check(Check(model.base, scenario)).observation
    if oracle.baseline_problem(so_far := Baseline(before, imported=True)):
        return Prepared(
            so_far, model.base, notes=("If the log starts before mkfs, import it with --start-mark.", *doubts)
        )
    history = oracle.add_trace(BASELINE_TRACE, model.trace, so_far)
    note = _LIMITS if history.acknowledged else f"{_LIMITS} {_NO_ACKS}"
    after = recovery.check(Check(final := CrashStateDisk(model, model.kept(model.last_cut)), scenario))
    baseline = Baseline(before, after.observation, BASELINE_TRACE, imported=True)
    return Prepared(baseline, model.base, after.seconds, (note, *doubts), final=final)


def _unpack(packed: Path, folder: CellFolder) -> None:
    with tarfile.open(packed) as archive:
        for name, path in (
            (_TRACE, folder.trace_path(BASELINE_TRACE)),
            (_BASE, folder.base_path(BASELINE_TRACE)),
        ):
            source = archive.extractfile(name)
            assert source
            with path.open("wb") as target:
                shutil.copyfileobj(source, target)
