"""A whole run: make its folder, have an executor run each cell, and publish the result."""

import logging
import math
import shlex
import shutil
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache, partial
from importlib.metadata import version
from itertools import count
from pathlib import Path

from testbed.base import durable
from testbed.base.cancellation import Cancellation
from testbed.base.progress import Progress
from testbed.base.slots import Slots
from testbed.capture import imported
from testbed.errors import Cancelled, HostError, UsageError, is_full
from testbed.image import payload, pip_packages
from testbed.judge import verdict
from testbed.plan import data
from testbed.plan.cell import Cell
from testbed.plan.imported import path_of
from testbed.plan.loader import Plan
from testbed.report.publish import publish
from testbed.results import FORMAT, CellResult, RunContext, RunResult
from testbed.runner import jobs
from testbed.runner.drivers import driver_of
from testbed.runner.executor import Executor, LocalExecutor
from testbed.store import folder as store
from testbed.store.agenda import Agenda, read_agenda
from testbed.store.folder import RunFolder
from testbed.store.job import Job
from testbed.vm import systems

_log = logging.getLogger(__name__)

_UNKNOWN = "none"  # no guest has started


def run_plan(
    plan: Plan,
    progress: Progress,
    cancellation: Cancellation,
    out: Path | None = None,
    job_count: int | None = None,
    executor: Executor | None = None,
    seconds_if_failed: float = math.inf,
    native: bool = False,
) -> tuple[RunResult, RunFolder]:
    """`seconds_if_failed` limits each cell that fails unexpectedly. With 0, the first such cell ends the run too."""
    started = datetime.now(UTC)
    clock = time.monotonic()
    executor = executor or LocalExecutor(progress, cancellation)
    if out:
        store.require_empty(out)
    context = RunContext(
        testbed=version("powerloss-testbed"),
        qemu=_UNKNOWN,
        accelerator=_UNKNOWN,
        command=shlex.join(["testbed", *(word.encode(errors="replace").decode() for word in sys.argv[1:])]),
        plan=plan.name,
        started=started.isoformat(timespec="seconds"),
    )
    _get_ready(executor, plan.cells, context, native)
    folder = RunFolder.create(plan.name, out, started)
    with folder.locked(), _storing(folder):
        folder.write(store.PLAN, plan.text)
        agenda = Agenda(context, _store_files(plan.cells, folder))
        agenda.save(folder)
        results = _run_cells(
            agenda.jobs, folder, job_count, executor, cancellation, seconds_if_failed, native
        )
        _note_hosts(executor, context)
        context.seconds = round(time.monotonic() - clock, 1)
        return finish(folder, context, results), folder


def resume_run(
    path: Path,
    progress: Progress,
    cancellation: Cancellation,
    job_count: int | None = None,
    executor: Executor | None = None,
    seconds_if_failed: float = math.inf,
    native: bool = False,
) -> tuple[RunResult, RunFolder]:
    """Run the cells that are not finished, from what the run folder holds."""
    folder = RunFolder(path.resolve())  # `latest` may move meanwhile
    clock, executor = time.monotonic(), executor or LocalExecutor(progress, cancellation)
    with folder.locked(), _storing(folder):
        agenda = read_agenda(folder)
        context = _context_so_far(agenda, folder)
        cells = {job.cell.name: folder.cell(job.cell.name) for job in agenda.jobs}
        kept = {name: cell.result() if cell.is_finished else None for name, cell in cells.items()}
        left = [job for job in agenda.jobs if not kept[job.cell.name]]
        _log.info(f"{len(kept) - len(left)} of {len(kept)} cells are finished")
        if left:
            _get_ready(executor, [job.cell for job in left], context, native)
            agenda.save(folder)
            for name in (store.MANIFEST, store.RESULT, store.REPORT, store.JUNIT):
                durable.remove(folder.path / name)  # they tell of files that are about to go
            kept |= {
                result.name: result
                for result in _run_cells(
                    left, folder, job_count, executor, cancellation, seconds_if_failed, native
                )
            }
            _note_hosts(executor, context)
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


@contextmanager
def _storing(folder: RunFolder) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if not is_full(error):
            raise
        step = "run the plan again"
        if (folder.path / store.AGENDA).exists():
            step = f"keep the finished cells with: testbed run --resume {shlex.quote(str(folder.path))}"
        raise HostError(f"cannot write to {folder.path}: {error.strerror}. Make room, then {step}") from None


def _get_ready(executor: Executor, cells: Sequence[Cell], context: RunContext, native: bool) -> None:
    """Before any cell starts, so that a misspelt package stops the run at once."""
    with suppress(Cancelled):  # each cell will say why it did not run
        executor.get_ready(cells, native)
    _note_hosts(executor, context)


def _store_files(cells: Sequence[Cell], folder: RunFolder) -> list[Job]:
    """Each cell with its archives. They are packed once, so editing a file in mid-run changes no cell."""
    journals = cache(lambda: folder.add_archive(payload.pack_journals))
    files = cache(
        lambda root, names: folder.add_archive(
            partial(payload.pack_files, root, names, leave_out=folder.path)
        )
    )
    folders = cache(lambda path: folder.add_archive(partial(payload.pack_data, path)))
    traces = cache(lambda path: folder.add_archive(partial(imported.pack, path)))

    def job(cell: Cell) -> Job:
        archives = [journals()] if cell.bundled_workload else []
        archives += [files(cell.folder, cell.guest.files)] if cell.guest.files else []
        trace = cell.workload.trace and traces(path_of(cell.folder, cell.workload.trace))
        start = (
            folders(data.folder_of(cell.folder, cell.workload.data).resolve()) if cell.workload.data else None
        )
        return Job(
            cell=cell.model_copy(update={"folder": Path()}), archives=archives, trace=trace, data=start
        )

    return list(map(job, cells))


def _with_pip(given: Sequence[Job], folder: RunFolder, cancellation: Cancellation) -> dict[str, Job]:
    """These archives are not in the agenda, since a run may be stopped before it has fetched them."""
    pip = cache(lambda entry: folder.add_archive(partial(shutil.copyfile, entry / pip_packages.ARCHIVE)))
    whole = {job.cell.name: job for job in given}
    with suppress(Cancelled):
        for job in (job for job in given if job.cell.guest.pip):
            added = [pip(e.folder) for e in systems.images(job.cell, cancellation) if e.kind == "pip"]
            whole[job.cell.name] = replace(job, archives=[*job.archives, *added])
    return whole


def _run_cells(
    given: Sequence[Job],
    folder: RunFolder,
    job_count: int | None,
    executor: Executor,
    cancellation: Cancellation,
    seconds_if_failed: float,
    native: bool,
) -> list[CellResult]:
    cells, by_name = [job.cell for job in given], _with_pip(given, folder, cancellation)
    executor.progress.planned(len(cells))

    def work(cell: Cell, slots: Slots) -> CellResult:
        seconds = seconds_if_failed if cell.expected == "pass" else math.inf
        result = driver_of(cell).run(
            replace(by_name[cell.name], seconds_if_failed=seconds, native=native), folder, slots, executor
        )
        executor.progress.finished(result)
        if not seconds_if_failed and verdict.standing(result) == "fail":
            cancellation.failed.set()
        return result

    return jobs.each(cells, job_count or executor.default_jobs(cells), work)


def _context_so_far(agenda: Agenda, folder: RunFolder) -> RunContext:
    if agenda.context.testbed != (ours := version("powerloss-testbed")) or folder.format != FORMAT:
        raise UsageError(
            f"release {agenda.context.testbed} started {folder.path}, and this is {ours}. "
            "Resume it with that release, or run the plan again."
        )
    if (folder.path / store.RESULT).exists():
        agenda.context = store.read_result(folder.path).context
    return agenda.context


def _note_hosts(executor: Executor, context: RunContext) -> None:
    """A run that is resumed, or spread over workers, may span hosts that differ."""

    def both(before: str, now: str) -> str:
        return "; ".join(name for name in dict.fromkeys([*before.split("; "), now]) if name != _UNKNOWN)

    for qemu, accelerator in sorted(executor.hosts):
        context.qemu, context.accelerator = both(context.qemu, qemu), both(context.accelerator, accelerator)
