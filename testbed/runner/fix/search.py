"""Adding syncs to one failing cell until it passes, and then dropping each that is not needed."""

import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from testbed.base.cancellation import Cancellation
from testbed.base.progress import Progress
from testbed.base.slots import Slots
from testbed.base.text import listing
from testbed.errors import UsageError
from testbed.explain.sources.locator import Locator
from testbed.plan.cell import Cell
from testbed.plan.loader import parse_only
from testbed.plan.tables.crash import DEFAULT_METHOD
from testbed.report.fixes import CellFix, SyncToAdd
from testbed.report.outcome import CellOutcome
from testbed.report.wording import decided
from testbed.results import SCHEDULE_NAMES, CellResult, Violation, fails_cell, is_covered, to_toml_text
from testbed.runner import jobs
from testbed.runner.cell import Variation, run_cell
from testbed.runner.fix.syncs import Adder, Fix, extended
from testbed.store import folder as store
from testbed.store.cell_folder import BASELINE_TRACE, CellFolder
from testbed.store.folder import RunFolder
from testbed.syscalls.wording import decoded, describe, on_one_line
from testbed.trace.format import EventKind

_MAX_ROUNDS = 16
# The causes that a sync can help, and those that do not say.
_WORTH_TRYING = (
    *("file-not-synced", "directory-not-synced", "rename-before-sync", "truncate-after-sync", "wrong-order"),
    *("second-crash", "undecided", None),
)


def fix_run(
    path: Path, only: Sequence[str], job_count: int | None, cancellation: Cancellation, progress: Progress
) -> list[CellFix]:
    """One answer for each cell that failed. The run folder is only read."""
    result, run = store.read_result(path), RunFolder(path.parent if path.is_file() else path)
    failed = {cell.name: cell for cell in _chosen(result.cells, only) if cell.verdict == "fail"}
    if not (cells := [run.cell(name).job().cell for name in failed]):
        return []

    def work(cell: Cell, slots: Slots) -> CellFix:
        with tempfile.TemporaryDirectory() as scratch:
            return _Search(run, failed[cell.name], Path(scratch), slots, cancellation, progress).answer()

    return jobs.each(cells, job_count or jobs.default_jobs(cells), work)


def _chosen(cells: list[CellResult], only: Sequence[str]) -> list[CellResult]:
    where = parse_only(only)
    chosen = [
        cell
        for cell in cells
        if all(axis in cell.params and to_toml_text(cell.params[axis]) in where[axis] for axis in where)
    ]
    if where and not chosen:
        raise UsageError(
            "--only matches no cell of this run. Give axes and values as the run's table shows them."
        )
    return chosen


@dataclass(frozen=True)
class _Trial:
    outcome: CellOutcome
    flushes: Counter[int]  # that each fix sent, in the quiet execution

    @property
    def result(self) -> CellResult:
        return self.outcome.result


class _Search:
    def __init__(
        self,
        run: RunFolder,
        failed: CellResult,
        scratch: Path,
        slots: Slots,
        cancellation: Cancellation,
        progress: Progress,
    ) -> None:
        self._run, self._failed, self._scratch = run, failed, scratch
        self._slots, self._cancellation, self._progress = slots, cancellation, progress
        job = run.cell(failed.name).job()
        run.require_archives(job.files)
        self._job = replace(job, cell=_under_every_schedule(job.cell))
        self._locator = Locator(job.cell, scratch, cancellation)

    def answer(self) -> CellFix:
        if obstacles := _beyond_syncs(self._failed):
            return self._answer("restructure", obstacles=obstacles)
        cell = self._job.cell
        if cell.workload.trace or cell.crash.injects_error:
            why = (
                "its trace was imported, so there is no program to run"
                if cell.workload.trace
                else "it injects an error"
            )
            return self._answer("unknown", f"{why}.")
        fixes: list[Fix] = []
        for _ in range(_MAX_ROUNDS):
            trial = self._try(fixes, explains=True)
            if trial.result.verdict != "fail":
                return self._concluded(fixes, trial)
            if obstacles := _beyond_syncs(trial.result):
                return self._answer("restructure", syncs=_worded(fixes, trial), obstacles=obstacles)
            failures = [one for one in trial.outcome.explanations if fails_cell(one.violation)]
            tried = _worded(fixes, trial)
            if fixes == (fixes := extended(fixes, failures)):
                why = "no further call of run was found to sync after"
                break
        else:
            why = f"{_MAX_ROUNDS} rounds have passed"
        left = [violation for violation in trial.result.violations if fails_cell(violation)]
        return self._answer("unknown", f"it still fails, and {why}.", tried, left)

    def _concluded(self, fixes: list[Fix], trial: _Trial) -> CellFix:
        if why := _why_not_verified(trial.result):
            return self._answer("unknown", why)
        if not fixes:
            return self._answer("unknown", "it passed this time, with no sync added.")
        doubt = None
        # With none at all, it is known to fail. And a sample of a schedule cannot show that a sync is needless.
        for fix in reversed(list(fixes)):
            if (fewer := [other for other in fixes if other is not fix]) and not _sampled(trial.result):
                without = self._try(fewer, explains=False)
                if not _why_not_verified(without.result) and not _sampled(without.result):
                    fixes, trial = fewer, without
                elif without.result.verdict == "inconclusive":
                    doubt = f"One of these may be needless. In the round without it, {without.result.reason}"
        caveats = " ".join(filter(None, [*_not_covered(trial.result), doubt]))
        return self._answer("verified", caveats or None, _worded(fixes, trial))

    def _try(self, fixes: Sequence[Fix], explains: bool) -> _Trial:
        self._cancellation.check()
        with tempfile.TemporaryDirectory(dir=self._scratch) as scratch:
            folder = self._run.cell_elsewhere(Path(scratch) / "cell")
            adder = Adder(fixes, self._locator) if fixes else None
            variation = Variation(adder, self._locator, explains, stops_at_a_failure=True)
            outcome = run_cell(
                self._job, self._run, folder, self._slots, self._cancellation, self._progress, variation
            )
            self._cancellation.check()  # to the cell, an interruption is only a reason for no verdict
            return _Trial(
                outcome, _flushes(folder) if outcome.result.verdict != "inconclusive" else Counter()
            )

    def _answer(
        self,
        status: str,
        reason: str | None = None,
        syncs: Sequence[SyncToAdd] = (),
        obstacles: Sequence[Violation] = (),
    ) -> CellFix:
        return CellFix.of(self._failed, status, reason, syncs, obstacles)


def _under_every_schedule(cell: Cell) -> Cell:
    """Whatever way the run crashed it. Its archives hold the pip packages as they were then, so none is fetched."""
    crash = cell.crash.model_copy(update={"method": DEFAULT_METHOD, "provoke": ()})
    guest = cell.guest.model_copy(update={"pip": ()})
    update = {
        "crash": crash,
        "guest": guest,
        "schedules": SCHEDULE_NAMES,
        "expected": "pass",
        "expected_kinds": None,
    }
    return cell.model_copy(update=update)


def _beyond_syncs(result: CellResult) -> list[Violation]:
    return [one for one in result.violations if fails_cell(one) and one.cause not in _WORTH_TRYING]


def _why_not_verified(result: CellResult) -> str | None:
    if result.verdict != "pass":
        return result.reason or "it fails."
    left_out = (one for one in result.schedules if not is_covered(one.status) and one.status != "sampled")
    return next((f"the schedule {one.name} was left out: {one.reason}." for one in left_out), None)


def _not_covered(result: CellResult) -> Iterator[str]:
    if sampled := _sampled(result):
        yield f"Under {listing(sampled)}, the kernel acted after only a sample of the calls."
    if result.coverage.decided != result.coverage.states:
        yield (
            f"With these syncs, {decided(result.coverage)} crash states were decided, and the others may need more. "
            "To decide more, raise the plan's [crash] budget or checks."
        )


def _sampled(result: CellResult) -> list[str]:
    return [one.name for one in result.schedules if one.status == "sampled"]


def _flushes(folder: CellFolder) -> Counter[int]:
    record, events, counts = (
        folder.record(BASELINE_TRACE),
        folder.trace(BASELINE_TRACE).events,
        Counter[int](),
    )
    for one in record.calls.values() if record else ():
        if one.call.added is not None and one.returned:
            during = events[one.call.cut : one.returned.cut]
            counts[one.call.added] += sum(event.kind == EventKind.FLUSH or event.fua for event in during)
    return counts


def _worded(fixes: Sequence[Fix], trial: _Trial) -> list[SyncToAdd]:
    return [
        SyncToAdd(
            call=fix.example.name,
            directory=fix.example.folder_of is not None,
            path=on_one_line(decoded(fix.example.path)) or ".",
            other_paths=fix.is_for_several,
            after=describe(fix.example.after),
            source=fix.source.place,
            source_hint=fix.source.hint,
            flushes=trial.flushes[number],
        )
        for number, fix in enumerate(fixes)
    ]
