"""The pipeline: plan, cells, capture, crash states, checks, judge, run folder."""

import shlex
import shutil
import sys
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cache, partial
from importlib.metadata import version
from itertools import count
from pathlib import Path

from testbed import jobs, store
from testbed.crash.checker import Checker
from testbed.crash.live import Live
from testbed.crash.replay import Replay
from testbed.crash.study import Study
from testbed.errors import Cancelled, reason_for
from testbed.explain import explain
from testbed.guest import launcher, payload, qemu
from testbed.guest.launcher import Launcher
from testbed.judge import verdict
from testbed.judge.evidence import Evidence
from testbed.plan.cell import Cell
from testbed.plan.loader import Plan
from testbed.progress import Progress
from testbed.report.publish import publish
from testbed.results import CellContext, CellResult, RunContext, RunResult
from testbed.store import CellFolder, RunFolder, StoredCell


def run_plan(
    plan: Plan, progress: Progress, out: Path | None = None, job_count: int | None = None
) -> tuple[RunResult, RunFolder]:
    started, clock = datetime.now(UTC), time.monotonic()
    if out:
        store.require_empty(out)
    context = RunContext(
        testbed=version("powerloss-testbed"),
        qemu=qemu.version(),
        accelerator=_build_images(plan.cells, progress),
        command=shlex.join(["testbed", *(word.encode(errors="replace").decode() for word in sys.argv[1:])]),
        plan=plan.name,
        started=started.isoformat(timespec="seconds"),
    )
    folder = RunFolder.create(plan.name, out, started)
    folder.write(store.PLAN, plan.text)
    stored = _store_files(plan.cells, folder, progress)
    progress.planned(len(plan.cells))

    def work(cell: Cell, slots: jobs.Slots) -> CellResult:
        archives = [folder.archive(name) for name in stored.get(cell.name, [])]
        result = run_cell(cell, archives, folder.cell(cell.name), slots, progress)
        progress.finished(result)
        return result

    cells = jobs.each(plan.cells, job_count or jobs.default_jobs(plan.cells), work)
    context.seconds = round(time.monotonic() - clock, 1)
    return finish(folder, context, cells), folder


def finish(folder: RunFolder, context: RunContext, cells: list[CellResult]) -> RunResult:
    numbers = count(1)
    for cell in cells:
        for violation in cell.violations:
            violation.id = f"v{next(numbers)}"
    result = RunResult(verdict=verdict.run_verdict(cells), context=context, cells=cells)
    publish(folder, result)
    return result


def _build_images(cells: Sequence[Cell], progress: Progress) -> str:
    """Before any cell starts, so that a misspelt package stops the run at once. Returns the accelerator."""
    try:
        first, *_ = [Launcher(cell, [], progress) for cell in cells]
    except Cancelled:
        return "none"  # each cell will say why it did not run
    progress.say(f"guests run under {first.speed}")
    return first.accelerator


def _store_files(cells: Sequence[Cell], folder: RunFolder, progress: Progress) -> dict[str, list[str]]:
    """Each cell's archives. They are packed once, so editing a file in mid-run changes no cell."""
    journals = cache(lambda: folder.add_archive(payload.pack_journals))
    files = cache(
        lambda root, names: folder.add_archive(
            partial(payload.pack_files, root, names, leave_out=folder.path)
        )
    )
    pip = cache(lambda entry: folder.add_archive(partial(shutil.copyfile, entry / payload.PIP_ARCHIVE)))
    stored: dict[str, list[str]] = {}
    try:
        for cell in cells:
            stored[cell.name] = [journals()] if cell.journal else []
            stored[cell.name] += [files(cell.folder, cell.guest.files)] if cell.guest.files else []
            stored[cell.name] += [pip(e.folder) for e in launcher.images(cell, progress) if e.kind == "pip"]
    except Cancelled:
        pass
    return stored


def run_cell(
    cell: Cell, archives: Sequence[Path], folder: CellFolder, slots: jobs.Slots, progress: Progress
) -> CellResult:
    """Whatever goes wrong, this gives a result; at worst an inconclusive one."""
    clock = time.monotonic()
    study, evidence = None, Evidence(cell.crash.method)
    context = _context(cell)
    try:
        folder.begin(StoredCell(cell=cell, archives=[archive.name for archive in archives]))
        progress.check()
        with Checker(cell, Launcher(cell, archives, progress), folder.path / store.LOG) as checker:
            study = Study(checker, folder.path, slots, progress)
            evidence = study.evidence
            checker.retrying(lambda: _describe_guest(checker, context))
            if base := study.prepare():
                (Replay(study) if cell.crash.method == "replay" else Live(study, base)).run()
    except Exception as error:
        evidence.problem = reason_for(error)
    judgement = study.judgement() if study else verdict.judge(evidence, {}, cell.promises)
    if study and judgement.violations:
        try:
            with study.checker:
                explain(study, judgement)
        except Exception as error:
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
    folder.finish(evidence, result)
    return result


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
