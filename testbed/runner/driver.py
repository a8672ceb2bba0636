"""How a cell is run, and judged again from its folder. This is the way of every cell that has commands or a trace."""

from typing import NamedTuple

from testbed.base import spans
from testbed.base.slots import Slots
from testbed.crash.registry import method_named
from testbed.explain.explanation import Explanation
from testbed.judge.evidence import Evidence
from testbed.judge.oracle import Oracle
from testbed.plan.cell import Cell
from testbed.results import CellResult
from testbed.runner.cell import result_of
from testbed.runner.executor import Executor
from testbed.search.explorer import Explorer
from testbed.store import rejudge
from testbed.store.cell_folder import CellFolder
from testbed.store.folder import RunFolder
from testbed.store.job import Job
from testbed.workload import remote


class Rejudged(NamedTuple):
    """What a cell's folder gives, with no guest."""

    result: CellResult
    evidence: Evidence
    states: int | None  # how many were decided, where the evidence can tell


class Driver:
    def takes(self, cell: Cell) -> bool:
        return True

    def run(self, job: Job, run: RunFolder, slots: Slots, executor: Executor) -> CellResult:
        """The cell's folder may hold what an earlier try has left."""
        run.cell(job.cell.name).clear()
        return executor.run_cell(job, run, slots)

    def rejudge(self, cell: Cell, folder: CellFolder) -> Rejudged:
        evidence = folder.evidence()
        oracle = rejudge.oracle_for(folder, evidence, method_named(evidence.method).traits)
        judgement = oracle.judge(evidence)
        explanations = [Explanation.of(violation, evidence) for violation in judgement.violations]
        result = result_of(cell, oracle, evidence, judgement, explanations, {})
        return Rejudged(result, evidence, _count_states(folder, cell, evidence, oracle))


def _count_states(folder: CellFolder, cell: Cell, evidence: Evidence, oracle: Oracle) -> int | None:
    """One for each trial, or all of each trace's."""
    if oracle.method.live or not evidence.executions:
        return len(evidence.executions)
    if not oracle.is_exhaustive(evidence):
        return None
    total = 0
    for execution in evidence.first_lives:
        model = folder.crash_model(execution.trace)
        scenarios = remote.scenarios(cell, model.trace)
        windows = [w for s in scenarios for w in spans.intersect([(s.first, s.last)], execution.decided)]
        total += Explorer(model, windows, cell.crash.seed).states
    return total
