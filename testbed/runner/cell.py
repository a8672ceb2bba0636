"""One cell's part of the pipeline: capture, crash states, checks, judge, and the cell's folder."""

import shlex
import time
from contextlib import ExitStack

from testbed.base.cancellation import Cancellation
from testbed.base.progress import Progress
from testbed.base.slots import Slots
from testbed.crash import imported
from testbed.crash.methods import crash
from testbed.crash.replay import CLOSING_SECONDS
from testbed.crash.session import Study
from testbed.errors import Cancelled, HostError, reason_for
from testbed.explain import explain
from testbed.judge import verdict
from testbed.judge.evidence import Evidence
from testbed.plan.cell import Cell
from testbed.results import CellContext, CellResult
from testbed.store import agenda as resume
from testbed.store import folder as store
from testbed.store.agenda import Job
from testbed.store.folder import CellFolder, RunFolder, StoredCell
from testbed.vm.launcher import Launcher
from testbed.workload.recovery import Checker

# These say nothing about the cell, so `--resume` runs it again.
_CUTTING_SHORT = Cancelled, HostError, OSError


def run_cell(
    job: Job, run: RunFolder, folder: CellFolder, slots: Slots, cancellation: Cancellation, progress: Progress
) -> CellResult:
    """Gives a result, at worst an inconclusive one, unless not even that can be stored. `run` has the files."""
    cell, clock = job.cell, time.monotonic()
    study, evidence, context, cut_short = None, Evidence(cell.crash.method), _context(cell), False
    try:
        folder.begin(StoredCell(cell=cell, archives=job.archives))
        cancellation.check()
        launcher = Launcher(cell, [run.archive(name) for name in job.archives], cancellation)
        with ExitStack() as on_error:
            checker = on_error.enter_context(Checker(cell, launcher, folder.path / store.LOG))
            study = Study(checker, folder.path, slots, cancellation, progress)
            evidence = study.evidence
            checker.retrying(lambda: _describe_guest(checker, context))
            if base := imported.prepare(study, run.archive(job.trace)) if job.trace else study.prepare():
                crash(study, base)
                cut_short = _hurried(study)
            on_error.pop_all()  # the guest is warm, so it goes on to explain
    except Exception as error:
        evidence.problem, cut_short = reason_for(error), isinstance(error, _CUTTING_SHORT)
    judgement = study.judgement() if study else verdict.judge(evidence, {}, cell.promises)
    if study:
        try:
            with study.checker:
                explain(study, judgement)
        except Exception as error:
            study.notes.append(f"Not every violation was explained: {reason_for(error)}")
            cut_short |= isinstance(error, _CUTTING_SHORT)
    result = result_of(cell, judgement, context)
    result.seconds = round(time.monotonic() - clock, 1)
    if study:
        result.coverage, result.trials, result.notes = study.coverage, study.trials, study.notes
    try:
        if cut_short:
            resume.mark_unfinished(folder)
        folder.finish(evidence, result)
    except OSError as error:
        return give_up(job, folder, error)  # on a full disk, that makes room
    return result


def give_up(job: Job, folder: CellFolder, error: Exception) -> CellResult:
    """Replace all that a cell has stored with an inconclusive result."""
    evidence = Evidence(job.cell.crash.method, problem=reason_for(error))
    result = result_of(job.cell, verdict.judge(evidence, {}, job.cell.promises), _context(job.cell))
    resume.clear(folder)
    folder.begin(StoredCell(cell=job.cell, archives=job.archives))
    resume.mark_unfinished(folder)
    folder.finish(evidence, result)
    return result


def result_of(cell: Cell, judgement: verdict.Judgement, context: CellContext) -> CellResult:
    return CellResult(
        name=cell.name,
        params=cell.params,
        verdict=judgement.verdict,
        expected=cell.expected,
        expected_kinds=list(cell.expected_kinds) if cell.expected_kinds else None,
        as_expected=verdict.as_expected(judgement, cell.expected, cell.expected_kinds),
        reason=judgement.reason and judgement.reason.strip(),
        promises=list(cell.promises),
        violations=judgement.violations,
        records=judgement.records,
        context=context,
    )


def _hurried(study: Study) -> bool:
    """Exploration gives way shortly before the deadline, with no error."""
    deadline = study.cancellation.deadline
    late = deadline is not None and time.monotonic() > deadline - CLOSING_SECONDS
    return late and study.cell.crash.method == "replay" and not study.coverage.exhaustive


def _context(cell: Cell) -> CellContext:
    return CellContext(
        hypervisor=cell.guest.hypervisor,
        method=cell.crash.method,
        mkfs=shlex.join(cell.filesystem.mkfs_command),
        mount=cell.filesystem.mount,
        disk={"cache": "volatile", **cell.disk.model_dump()},
        seed=cell.crash.seed,
    )


def _describe_guest(checker: Checker, context: CellContext) -> None:
    context.image, context.packages = checker.launcher.image_digest, checker.launcher.packages
    context.kernel = checker.guest.kernel
    context.time_source = f"{checker.guest.clock}, set from the host's clock"
