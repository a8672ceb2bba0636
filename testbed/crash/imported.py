"""Preparing a cell from an imported trace: there is no `setup` and no `run`, only what they left."""

import shutil
import tarfile
from pathlib import Path

from testbed.crash import capture, remote
from testbed.crash.study import CONTROL_TRACE, Study
from testbed.disk import exchange
from testbed.disk.layer import Layer
from testbed.disk.model import StateDisk
from testbed.judge.control import base_problem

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


def prepare(study: Study, packed: Path) -> Layer | None:
    """As `Study.prepare` does for a workload. The cell's folder ends up as if the trace had been captured."""
    _unpack(packed, study.folder)
    timeline, evidence = capture.load_timeline(study.folder, CONTROL_TRACE), study.evidence
    (scenario,) = remote.scenarios(study.cell, timeline.trace)
    evidence.imported = True
    evidence.base = study.checker.check(timeline.base, scenario).observation
    if base_problem(evidence.base):
        study.notes.append("If the log starts before mkfs, import it with --start-mark.")
        return None
    history = study.add_history(CONTROL_TRACE, timeline.trace)
    study.notes.append(_LIMITS if history.acknowledged else f"{_LIMITS} {_NO_ACKS}")
    control = study.checker.check(StateDisk(timeline, timeline.kept(timeline.last_cut)), scenario)
    return timeline.base if study.passes_control(control) else None


def _unpack(packed: Path, folder: Path) -> None:
    with tarfile.open(packed) as archive:
        for name, path_of in ((_TRACE, capture.trace_path), (_BASE, capture.base_path)):
            source = archive.extractfile(name)
            assert source
            with path_of(folder, CONTROL_TRACE).open("wb") as target:
                shutil.copyfileobj(source, target)
