"""Run folders made with no guest: the traces and observations are written here, and all else is real."""

import tomllib
from datetime import UTC, datetime
from pathlib import Path

from testbed.crash.replay import Replay
from testbed.disk.crash_states import BlockCrashModel
from testbed.disk.overlay import Overlay
from testbed.errors import Inconclusive
from testbed.explain.explanation import Explanation
from testbed.judge.evidence import (
    Baseline,
    EarlyStop,
    Evidence,
    Execution,
    Observation,
    ObservedRange,
    RestartOutcome,
    ScheduleOutcome,
)
from testbed.judge.oracle import Oracle
from testbed.results import RESTART_NAMES, Coverage, RunContext, decimal
from testbed.runner import plans, run
from testbed.runner.cell import result_of
from testbed.search.explorer import Explorer
from testbed.store import folder as store
from testbed.store.job import Job
from testbed.trace.format import Trace, TraceWriter
from testbed.trace.marks import Mark

PLAN = """
[workload]
run = "true"
recover = "echo $MODE"
[matrix]
mode = ["any"]
[crash]
schedules = "quiet"
"""
SIZE = 1 << 26


def make(path, modes, records=(("k1", "one"), ("k2", "two")), plan="sample", expect_fail=(), edit=None):
    """A cell for each mode: `safe` flushes before each ack, `lossy` never does, and `broken` has no evidence.

    What follows a colon in a mode is only its name. `edit` may change each cell's result before it is saved.
    """
    folder = store.RunFolder.create(plan, path, datetime.now(UTC))
    folder.write(store.PLAN, PLAN)
    (template,) = plans.cells_of(tomllib.loads(PLAN), Path())
    archive = folder.add_archive(lambda target: target.write_bytes(bytes(1024)))
    results = []
    for number, mode in enumerate(modes, 1):
        expected = "fail" if mode in expect_fail else "pass"
        update = {"name": f"{number:03}", "params": {**template.params, "mode": mode}, "expected": expected}
        cell = template.model_copy(update=update)
        place = folder.cell(cell.name)
        place.begin(Job(cell, [archive]))
        evidence, result = _cell(place, cell, mode.partition(":")[0], records)
        if edit:
            edit(result, place.path)
        place.finish(evidence, result)
        results.append(result)
    context = RunContext(
        testbed="0",
        qemu="0",
        accelerator="tcg",
        command=f"testbed run {plan}",
        plan=plan,
        started="2026-01-01",
    )
    return run.finish(folder, context, results)


def write_trace(path, records, flush):
    writer = TraceWriter(path, SIZE, 4096)
    for number, (key, value) in enumerate(records):
        writer.mark(Mark("begin", key, value))
        if number < 8:
            writer.write(number * 4096, bytes([1]) * 4096)
        if flush:
            writer.flush()
        writer.mark(Mark("ack", key, value))
    writer.close()
    return Trace(path)


def _cell(place, cell, mode, records):
    evidence = Evidence("replay", stop=EarlyStop.of(Inconclusive("the guest did not boot.")))
    coverage = Coverage()
    oracle = Oracle(cell.gate, Replay.traits)
    if mode != "broken":
        trace, base = write_trace(place.trace_path("run"), records, mode == "safe"), Overlay(SIZE, 4096)
        base.save(place.base_path("run"))
        history = oracle.add_trace("run", trace, Baseline())
        evidence = _evidence(history, records, mode == "safe")
        states = decimal(Explorer(BlockCrashModel(trace, base), [(0, history.last_cut)], 0).states)
        coverage = Coverage(states=states, decided=states, checks=3, exhaustive=True)
    judgement = oracle.judge(evidence)
    explanations = [Explanation.of(violation, evidence) for violation in judgement.violations]
    result = result_of(cell, oracle, evidence, judgement, explanations, {})
    result.coverage = coverage
    return evidence, result


def _evidence(history, records, safe):
    whole, end = Observation(records=tuple(sorted(records))), history.last_cut
    evidence = Evidence("replay", Baseline(Observation(), whole, "run"))
    evidence.restarts = dict.fromkeys(RESTART_NAMES, RestartOutcome("explored"))
    execution = Execution("run", schedule="quiet", decided=[(0, end)], basic_decided=True)
    if safe:
        for count, record in enumerate(history.records, 1):
            seen = evidence.number(Observation(records=tuple(sorted(records[:count]))))
            execution.observed.append(ObservedRange(seen, record.begin, record.ack))
    else:
        nothing, ack = evidence.number(Observation()), history.records[0].ack
        execution.observed.append(ObservedRange(nothing, 0, end))
        execution.second_checks.append(ObservedRange(nothing, ack, ack))
        execution.cache_kept.append(ObservedRange(nothing, 0, end))
    evidence.executions.append(execution)
    evidence.schedules["quiet"] = ScheduleOutcome("explored")
    return evidence
