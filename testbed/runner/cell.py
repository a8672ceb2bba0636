"""One cell from start to end: baseline, crashes, verdict, explanations, and the cell's folder."""

import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial

from testbed.base.cancellation import Cancellation
from testbed.base.progress import Progress
from testbed.base.slots import Slots
from testbed.crash.method import CrashResult
from testbed.crash.registry import method_named
from testbed.crash.session import CellSession
from testbed.crash.spare_guests import SpareGuests
from testbed.errors import Cancelled, HostError, Inconclusive, as_inconclusive, is_transient, reason_for
from testbed.explain import weak_check
from testbed.explain.explainer import Explainer
from testbed.explain.explanation import Explanation
from testbed.explain.reliance import Reliance
from testbed.explain.sources.locator import Locator
from testbed.judge import paths
from testbed.judge.evidence import Evidence
from testbed.judge.oracle import Oracle
from testbed.judge.verdict import Judgement
from testbed.plan.cell import Cell
from testbed.report.outcome import CellOutcome
from testbed.results import CellContext, CellResult, Coverage, ScheduleName, ScheduleResult
from testbed.store.cell_folder import CellFolder
from testbed.store.folder import RunFolder
from testbed.store.job import Job
from testbed.vm.launcher import Launcher
from testbed.workload import baseline, imported
from testbed.workload.cell_guest import CellGuest, context_of
from testbed.workload.supervision import Adding


@dataclass(frozen=True)
class Variation:
    """How `testbed fix` has a cell run otherwise than its plan says."""

    adding: Adding | None = None
    locator: Locator | None = None
    explains: bool = True
    stops_at_a_failure: bool = False


def run_cell(
    job: Job,
    run: RunFolder,
    folder: CellFolder,
    slots: Slots,
    cancellation: Cancellation,
    progress: Progress,
    variation: Variation | None = None,
) -> CellOutcome:
    """Gives a result, at worst an inconclusive one, unless not even that can be stored. `run` has the files."""
    cell, clock, context = job.cell, time.monotonic(), context_of(job.cell)
    method = method_named(cell.crash.method)
    oracle, found, session = Oracle(cell.gate, method.traits), CrashResult(Evidence(cell.crash.method)), None
    varied = variation or Variation()
    try:
        folder.begin(job)
        cancellation.check()
        archives = [run.archive(name) for name in job.archives]
        data = run.archive(job.data) if job.data else None
        launcher = Launcher(cell, archives, cancellation, data)
        guest = CellGuest(cell, launcher, folder.log_path)
        with ExitStack() as closing, SpareGuests(guest, slots) as spares:
            closing.enter_context(guest)
            if not method.traits.live:
                spares.warm_one_up()
            context = guest.retrying(guest.described)
            if job.trace:
                prepared = imported.prepare(guest, folder, oracle, run.archive(job.trace))
            else:
                prepared = baseline.prepare(
                    guest, folder, oracle, partial(progress.working, cell.name), varied.adding
                )
            found.evidence.baseline = prepared.baseline
            if not oracle.baseline_problem(prepared.baseline):
                session = CellSession(
                    guest,
                    folder,
                    oracle,
                    prepared,
                    spares,
                    cancellation,
                    progress,
                    clock,
                    varied.stops_at_a_failure,
                )
                found = method(session).run()
            found.notes[:0] = prepared.notes
            if session and not found.evidence.problem:
                closing.pop_all()  # the guest is clean and warm, so the explainer goes on with it
    except Exception as error:
        found.stopped_by(error)
    judgement = oracle.judge(found.evidence)
    explanations = [
        Explanation.of(one, found.evidence, found.witness(one.first)) for one in judgement.violations
    ]
    if session:
        with session.guest:
            if varied.explains:
                _explain(session, found, explanations, varied.locator)
            if not variation and judgement.verdict == "pass":
                _note_reliance(session, found)
    result = result_of(cell, oracle, judgement, explanations, context)
    result.coverage, result.trials, result.notes = found.coverage, found.trials, [*cell.notes, *found.notes]
    result.schedules = schedules_of(found.evidence, found.schedule_coverage)
    result.seconds = round(time.monotonic() - clock, 1)
    try:
        folder.finish(found.evidence, result, found.unfinished)
    except OSError as error:
        return give_up(job, folder, error)  # on a full disk, that makes room
    evidence = found.evidence
    outcome = CellOutcome(
        result, explanations, judgement.problem, evidence.baseline.run_output, bool(evidence.problem)
    )
    if cell.exit_point:
        return replace(
            outcome, anomalies=oracle.all_anomalies(evidence), litter=paths.litter(oracle.histories, evidence)
        )
    return outcome


def give_up(job: Job, folder: CellFolder, error: Exception) -> CellOutcome:
    """Replace all that a cell has stored with an inconclusive result."""
    cell = job.cell
    evidence = Evidence(cell.crash.method, problem=as_inconclusive(error))
    oracle = Oracle(cell.gate, method_named(cell.crash.method).traits)
    result = result_of(cell, oracle, oracle.judge(evidence), [], context_of(cell))
    folder.clear()
    folder.begin(job)
    folder.finish(evidence, result, unfinished=True)
    return CellOutcome(result, problem=evidence.problem, in_doubt=True)


def result_of(
    cell: Cell,
    oracle: Oracle,
    judgement: Judgement,
    explanations: Sequence[Explanation],
    context: CellContext,
) -> CellResult:
    """Put a judgement into words."""
    return CellResult(
        name=cell.name,
        params=cell.params,
        verdict=judgement.verdict,
        expected=cell.expected,
        expected_kinds=list(cell.expected_kinds) if cell.expected_kinds else None,
        as_expected=judgement.as_expected(cell.expected, cell.expected_kinds),
        reason=judgement.reason,
        promises=list(cell.promises),
        violations=[explanation.worded(oracle) for explanation in explanations],
        records=judgement.records,
        context=context,
    )


def schedules_of(evidence: Evidence, coverage: Mapping[ScheduleName, Coverage]) -> list[ScheduleResult]:
    traces = {one.schedule: one.trace for one in evidence.executions}
    return [
        ScheduleResult(
            name=name,
            status=one.status,
            reason=one.reason,
            trace=traces.get(name),
            coverage=coverage.get(name),
        )
        for name, one in evidence.schedules.items()
    ]


def _explain(
    session: CellSession, found: CrashResult, explanations: Sequence[Explanation], locator: Locator | None
) -> None:
    """An error here changes no verdict."""
    explainer, failures = Explainer(session, found, locator), []
    try:
        explainer.explain(explanations)
        has_failed = any(seen.failed == "check" for seen in found.evidence.observations)
        if session.cell.workload.check and not has_failed and not found.evidence.problem:
            found.notes += filter(None, [weak_check.note(session)])
    except Exception as error:
        session.guest.discard()
        failures.append(f"Not every violation was explained: {reason_for(error)}")
        found.unfinished |= is_transient(error)
    found.coverage.checks += explainer.checks
    found.notes += [*explainer.notes, *failures]


def _note_reliance(session: CellSession, found: CrashResult) -> None:
    """Nor does one here. Where the model cannot be built, or time has run out, there is no note."""
    supervised = session.prepared.supervised
    if not supervised or session.oracle.method.live or session.cell.filesystem.traits.is_model:
        return
    reliance = Reliance(session, found.coverage.exhaustive)
    try:
        with suppress(Inconclusive, HostError, Cancelled):
            found.notes += filter(None, [reliance.note()])
    except Exception as error:
        found.notes.append(f"It is not known what the program relies on: {reason_for(error)}")
    found.coverage.checks += reliance.checks
