"""Preparing a cell from an imported trace: there is no `setup` and no `run`, only what they left."""

import shutil
import tarfile
from pathlib import Path

from testbed.crash.session import CONTROL_TRACE, Study
from testbed.disk import exchange
from testbed.disk.crash_states import CrashStateDisk
from testbed.disk.overlay import Overlay
from testbed.judge.baseline import base_problem
from testbed.workload import capture, remote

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
    """With its base, so that a run can be resumed, or sent to a worker, with the originals gone."""
    with tarfile.open(target, "w") as archive:
        for name, path in ((_TRACE, trace), (_BASE, exchange.base_of(trace))):
            member = tarfile.TarInfo(name)
            member.size = path.stat().st_size
            with path.open("rb") as file:
                archive.addfile(member, file)


def prepare(study: Study, packed: Path) -> Overlay | None:
    """As `Study.prepare` does for a workload. The cell's folder ends up as if the trace had been captured."""
    _unpack(packed, study.folder)
    model, evidence = capture.load_model(study.folder, CONTROL_TRACE), study.evidence
    (scenario,) = remote.scenarios(study.cell, model.trace)
    evidence.imported = True
    evidence.base = study.checker.check(model.base, scenario).observation
    if base_problem(evidence.base):
        study.notes.append("If the log starts before mkfs, import it with --start-mark.")
        return None
    history = study.add_history(CONTROL_TRACE, model.trace)
    study.notes.append(_LIMITS if history.acknowledged else f"{_LIMITS} {_NO_ACKS}")
    control = study.checker.check(CrashStateDisk(model, model.kept(model.last_cut)), scenario)
    return model.base if study.passes_control(control) else None


def _unpack(packed: Path, folder: Path) -> None:
    with tarfile.open(packed) as archive:
        for name, path_of in ((_TRACE, capture.trace_path), (_BASE, capture.base_path)):
            source = archive.extractfile(name)
            assert source
            with path_of(folder, CONTROL_TRACE).open("wb") as target:
                shutil.copyfileobj(source, target)
