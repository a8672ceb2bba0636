"""Judging a cell again, from what its folder holds. No guest is needed."""

from dataclasses import replace

from testbed.judge.evidence import Evidence
from testbed.judge.format_2 import Format2Oracle
from testbed.judge.oracle import Oracle
from testbed.judge.traits import MethodTraits
from testbed.results import RecordResult
from testbed.store.cell_folder import CellFolder


def oracle_for(folder: CellFolder, evidence: Evidence, method: MethodTraits) -> Oracle:
    """An oracle with the rules of the folder's format, which has read each trace that the evidence names."""
    cell = folder.job().cell
    if folder.format <= 2:
        oracle: Oracle = Format2Oracle(cell.gate, method, names_schedules=cell.crash.schedules is not None)
    else:
        oracle = Oracle(cell.gate, method)
    for name in dict.fromkeys([evidence.baseline.trace, *(one.trace for one in evidence.executions)]):
        if name is not None:
            oracle.add_trace(name, folder.trace(name), evidence.baseline)
    return oracle


def records_in(
    folder: CellFolder, evidence: Evidence, trace: str, method: MethodTraits
) -> list[RecordResult]:
    """The records of one trace. A cell's own list merges all its traces, whose crash points do not line up."""
    only = replace(evidence, executions=[one for one in evidence.executions if one.trace == trace])
    return oracle_for(folder, only, method).judge(only).records
