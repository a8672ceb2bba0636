"""Judging a cell again, from what its folder holds. No guest is needed."""

from dataclasses import replace

from testbed.errors import UsageError
from testbed.judge import verdict
from testbed.judge.evidence import Evidence
from testbed.judge.history import History
from testbed.results import RecordResult
from testbed.store.folder import CellFolder
from testbed.trace.format import Trace


def open_trace(folder: CellFolder, name: str) -> Trace:
    if "/" in name or name.startswith("."):
        raise UsageError(f"{folder.path} names a trace outside itself, {name!r}. Copy it again.")
    return Trace(folder.path / f"{name}.trace")


def histories(folder: CellFolder, evidence: Evidence) -> dict[str, History]:
    """One for each trace that the evidence names."""
    found = {}
    base = evidence.base.records if evidence.base else ()
    for name in (evidence.control_trace, *(execution.trace for execution in evidence.executions)):
        if name is not None and name not in found:
            trace = open_trace(folder, name)
            found[name] = History(base, trace.marks(), len(trace.events))
    return found


def records_in(folder: CellFolder, evidence: Evidence, trace: str) -> list[RecordResult]:
    """A cell's records merge all its traces, whose cuts do not line up. These are one trace's own."""
    alone = replace(evidence, executions=[one for one in evidence.executions if one.trace == trace])
    return verdict.judge(alone, histories(folder, alone), ()).records
