"""One cell's part of the pipeline: capture, crash states, checks, judge, and the cell's folder."""

import shlex
import time
from collections.abc import Sequence
from pathlib import Path

from testbed import jobs, resume, store
from testbed.crash.checker import Checker
from testbed.crash.methods import crash
from testbed.crash.replay import _CLOSING_SECONDS
from testbed.crash.study import Study
from testbed.errors import Cancelled, HostError, reason_for
from testbed.explain import explain
from testbed.guest.launcher import Launcher
from testbed.judge import verdict
from testbed.judge.evidence import Evidence
from testbed.plan.cell import Cell
from testbed.progress import Progress
from testbed.results import CellContext, CellResult
from testbed.store import CellFolder, StoredCell


def run_cell(
    cell: Cell, archives: Sequence[Path], folder: CellFolder, slots: jobs.Slots, progress: Progress
) -> CellResult:
    """Whatever goes wrong, this gives a result; at worst an inconclusive one."""
    clock = time.monotonic()
    study, evidence = None, Evidence(cell.crash.method)
    context = _context(cell)
    errors: list[Exception] = []
    hurried = False
    try:
        folder.begin(StoredCell(cell=cell, archives=[archive.name for archive in archives]))
        progress.check()
        with Checker(cell, Launcher(cell, archives, progress), folder.path / store.LOG) as checker:
            study = Study(checker, folder.path, slots, progress)
            evidence = study.evidence
            checker.retrying(lambda: _describe_guest(checker, context))
            if base := study.prepare():
                crash(study, base)
                hurried = _hurried(study)
    except Exception as error:
        errors.append(error)
        evidence.problem = reason_for(error)
    judgement = study.judgement() if study else verdict.judge(evidence, {}, cell.promises)
    if study and judgement.violations:
        try:
            with study.checker:
                explain(study, judgement)
        except Exception as error:
            errors.append(error)
            study.notes.append(f"Not every violation was explained: {reason_for(error)}")
    result = CellResult(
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
        seconds=round(time.monotonic() - clock, 1),
    )
    if study:
        result.coverage, result.trials, result.notes = study.coverage, study.trials, study.notes
    if hurried or any(isinstance(error, Cancelled | HostError | OSError) for error in errors):
        resume.mark_unfinished(folder)
    folder.finish(evidence, result)
    return result


def _hurried(study: Study) -> bool:
    """Exploration gives way shortly before the deadline, with no error."""
    deadline = study.progress.deadline
    late = deadline is not None and time.monotonic() > deadline - _CLOSING_SECONDS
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
