"""The pipeline: plan, cells, run folder. `run_cell` has each cell's part: capture, checks, judge."""

import shlex
import shutil
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache, partial
from importlib.metadata import version
from itertools import count
from pathlib import Path

from testbed import jobs, resume, store
from testbed.errors import Cancelled, UsageError
from testbed.guest import launcher, payload, qemu
from testbed.guest.launcher import Launcher
from testbed.judge import verdict
from testbed.plan.cell import Cell
from testbed.plan.loader import Plan
from testbed.progress import Progress
from testbed.report.publish import publish
from testbed.results import CellResult, RunContext, RunResult
from testbed.resume import Agenda
from testbed.run_cell import run_cell
from testbed.store import RunFolder, StoredCell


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
    with resume.exclusively(folder):
        folder.write(store.PLAN, plan.text)
        agenda = Agenda(context=context, cells=_store_files(plan.cells, folder))
        agenda.save(folder)
        results = _run_cells(agenda.cells, folder, job_count, progress)
        context.seconds = round(time.monotonic() - clock, 1)
        return finish(folder, context, results), folder


def resume_run(path: Path, progress: Progress, job_count: int | None = None) -> tuple[RunResult, RunFolder]:
    """Run the cells that are not finished, from what the run folder holds."""
    folder, clock = RunFolder(path.resolve()), time.monotonic()  # `latest` may move meanwhile
    with resume.exclusively(folder):
        agenda = resume.read_agenda(folder)
        context = _context_so_far(agenda, folder)
        kept = {s.cell.name: resume.kept_result(folder.cell(s.cell.name)) for s in agenda.cells}
        left = [stored for stored in agenda.cells if not kept[stored.cell.name]]
        progress.say(f"{len(kept) - len(left)} of {len(kept)} cells are finished")
        if left:
            accelerator = _build_images([stored.cell for stored in left], progress)
            context.accelerator = _both(context.accelerator, accelerator)
            context.qemu = _both(context.qemu, qemu.version())
            agenda.save(folder)
            (folder.path / store.RESULT).unlink(missing_ok=True)  # it names files that are about to go
            for stored in left:
                resume.clear(folder.cell(stored.cell.name))
            kept |= {result.name: result for result in _run_cells(left, folder, job_count, progress)}
            context.seconds = round(context.seconds + time.monotonic() - clock, 1)
        return finish(folder, context, [result for result in kept.values() if result]), folder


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


def _store_files(cells: Sequence[Cell], folder: RunFolder) -> list[StoredCell]:
    """Each cell with its archives. They are packed once, so editing a file in mid-run changes no cell."""
    journals = cache(lambda: folder.add_archive(payload.pack_journals))
    files = cache(
        lambda root, names: folder.add_archive(
            partial(payload.pack_files, root, names, leave_out=folder.path)
        )
    )
    stored = [StoredCell(cell=cell, archives=[journals()] if cell.journal else []) for cell in cells]
    for one in stored:
        one.archives += [files(one.cell.folder, one.cell.guest.files)] if one.cell.guest.files else []
    return stored


def _archives(cells: Sequence[StoredCell], folder: RunFolder, progress: Progress) -> dict[str, list[Path]]:
    """The pip packages are added here, since a run may be stopped before it has fetched them."""
    pip = cache(lambda entry: folder.add_archive(partial(shutil.copyfile, entry / payload.PIP_ARCHIVE)))
    names = {stored.cell.name: list(stored.archives) for stored in cells}
    with suppress(Cancelled):
        for cell in (stored.cell for stored in cells):
            names[cell.name] += [pip(e.folder) for e in launcher.images(cell, progress) if e.kind == "pip"]
    return {cell: list(map(folder.archive, found)) for cell, found in names.items()}


def _run_cells(
    stored: Sequence[StoredCell], folder: RunFolder, job_count: int | None, progress: Progress
) -> list[CellResult]:
    cells, archives = [one.cell for one in stored], _archives(stored, folder, progress)
    progress.planned(len(cells))

    def work(cell: Cell, slots: jobs.Slots) -> CellResult:
        result = run_cell(cell, archives[cell.name], folder.cell(cell.name), slots, progress)
        progress.finished(result)
        return result

    return jobs.each(cells, job_count or jobs.default_jobs(cells), work)


def _context_so_far(agenda: Agenda, folder: RunFolder) -> RunContext:
    if agenda.context.testbed != (ours := version("powerloss-testbed")):
        raise UsageError(
            f"release {agenda.context.testbed} started {folder.path}, and this is {ours}. "
            "Resume it with that release, or run the plan anew."
        )
    if (folder.path / store.RESULT).exists():
        agenda.context.seconds = store.read_result(folder.path).context.seconds
    return agenda.context


def _both(before: str, now: str) -> str:
    """One run may span hosts that differ."""
    return ", ".join(name for name in dict.fromkeys([*before.split(", "), now]) if name != "none") or "none"
