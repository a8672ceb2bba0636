"""Trying sequences of operations in one guest: watch each, crash its new steps, and shrink one that fails."""

import math
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from testbed.base.progress import Within
from testbed.base.slots import Slots
from testbed.check.runner import RecoveryRunner
from testbed.disk.overlay import Overlay
from testbed.errors import HostError, Inconclusive
from testbed.explain.sources.locator import Locator
from testbed.hunt.shares import Share
from testbed.operations import account, guidance, sequences, steps
from testbed.operations.guidance import Batch, Features
from testbed.operations.shrinking import Candidate, Shrinker
from testbed.operations.watching import Watched, WatchedSequence, Watcher
from testbed.plan.cell import Cell
from testbed.report.outcome import CellOutcome
from testbed.results import CellResult, ChangePlace, fails_cell
from testbed.runner.cell import Variation, run_cell
from testbed.runner.hunts.kind import Surroundings
from testbed.runner.kept_guest import KeptGuest
from testbed.store.cell_folder import LOG, CellFolder
from testbed.store.hunt_schema import Ending, Hunt, Operation, OperationCounts, Operations
from testbed.store.job import Job
from testbed.trace import restart as restarts
from testbed.trace import strike as strikes
from testbed.trace.marks import STEP_KEY
from testbed.workload.cell_guest import CellGuest

Choose = Callable[[Cell, Sequence[Features], Set[str]], list[Batch]]

_WIDEST_WAVE = 8
_LEAST_SHRINKING_SECONDS, _SHRINKING_FACTOR = 300, 2  # against the time until the failure
_REPRODUCER_SECONDS = 20  # for which it goes on looking for further violations


def first_of_its_wave(number: int) -> int:
    """Sequences run side by side in waves of 1, 2, 4 and then 8.

    Each is guided only by the waves before its own, so the number of jobs does not change what is crashed.
    """
    if number < _WIDEST_WAVE - 1:
        return (1 << (number + 1).bit_length() - 1) - 1
    return number - (number + 1) % _WIDEST_WAVE


class _OutOfTime(Exception):
    """Shrinking has had its time."""


class SequenceSearch:
    def __init__(
        self, job: Job, around: Surroundings, kept: KeptGuest, choose: Choose = guidance.choose
    ) -> None:
        self._job = job
        self._cell = job.cell
        self._around = around
        self._kept = kept
        self._choose = choose
        self._watcher = Watcher(job.cell, around.home, self._ready)

    def search(self, share: Share, found: Hunt, evidence: CellFolder) -> None:
        if not share.numbers:
            self._shrink(share.known, found, evidence)
        for number in share.numbers:
            self._try(number, share.known, found, evidence)

    def _ready(self, cell: Cell) -> tuple[CellGuest, Overlay]:
        self._kept.cancellation.check()
        guest = self._kept.guest_for(cell)
        return guest, guest.retrying(lambda: self._kept.set_up(guest))

    def _try(self, number: int, known: Hunt, found: Hunt, evidence: CellFolder) -> None:
        """Only a whole sequence is counted, since one that is interrupted will be run again."""
        title = f"sequence {number + 1}"
        self._around.progress.working(self._cell.name, f"{title}, with no crash")
        guest, _ = self._ready(self._cell)
        found.context = known.context or guest.retrying(guest.described)
        watched = self._watcher.watch(sequences.numbered(self._cell, number))
        total = Operations(counts=self._counts(watched, known), places=self._places(watched, known))
        features, wave = guidance.features(self._cell, watched.steps), first_of_its_wave(number)
        tried = {feature for feature, first in known.operations.features.items() if first < wave}
        so_far: set[int] = set()
        for crashed, has_restarts in self._choose(self._cell, features, tried):
            if (
                (tried or so_far)
                and not any(one.calls for one in watched.steps[: crashed[-1] + 1])
                and watched.record
            ):
                continue  # so far it has changed nothing, which no cell can judge
            cell, firsts = steps.crashing(self._cell, watched.operations, crashed, has_restarts)
            variation = Variation(
                is_state_steady=so_far >= set(crashed), notices_damage=bool(tried or so_far)
            )
            seconds = math.inf if cell.expected_kinds else 0
            with self._outcome(cell, title, variation, seconds, found) as (outcome, folder):
                part = account.of_a_cell(outcome.result, number, self._kept.native.notes)
                part.crashed = len(new := set(crashed) - so_far)
                so_far |= new
                part.places = account.crashed_places(folder, outcome.evidence) if new else {}
                part.features = {one: number for index in crashed for one in features[index].every}
                part.native_recoveries, part.why_not_native = (
                    self._kept.native.recoveries,
                    self._kept.native.why_off,
                )
                if outcome.result.verdict != "pass":
                    index = firsts[_failing_step(cell, folder, outcome.result) - 1]
                    operations = watched.operations[: index + 1 + steps.AFTER_THE_LAST]
                    has_failed = outcome.result.verdict == "fail"
                    part.ending = Ending(number, has_failed, operations, index, found.checks, len(operations))
                    part.ending.needs_a_restart = all(
                        one.restart for one in outcome.result.violations if fails_cell(one)
                    )
                    evidence.take_files(folder, leave_out=[LOG])
            account.merge(total, part)
            if total.ending:
                break
        found.operations, found.sequences, found.done = total, 1, [(number, number)]

    def _counts(self, watched: WatchedSequence, known: Hunt) -> dict[str, OperationCounts]:
        worked = Counter(one.name for one in watched.operations if one.name != sequences.START)
        failed = Counter(one.name for one in watched.failed)
        counts = {name: OperationCounts(worked[name], failed[name]) for name in worked | failed}
        for name in failed.keys() - worked.keys() - known.operations.counts.keys():
            counts[name].complaint = self._watcher.complaint(
                next(o for o in watched.failed if o.name == name)
            )
        return counts

    def _places(self, watched: WatchedSequence, known: Hunt) -> dict[str, ChangePlace]:
        places: dict[str, ChangePlace] = {}
        for step in watched.steps:
            name = step.operation.name.strip("()")
            for one in {one.place: one for one in step.calls}.values():
                place = places.setdefault(one.place, ChangePlace(what=one.what))
                place.reached += 1
                place.operations += [] if name in place.operations else [name]
        new = {one.place: one.call for step in watched.steps for one in step.calls}
        new = {place: call for place, call in new.items() if place not in known.operations.places}
        if new and watched.record:
            guest, base = self._ready(self._cell)
            with suppress(Inconclusive, HostError), tempfile.TemporaryDirectory() as scratch:
                locator = Locator(self._cell, Path(scratch), self._kept.cancellation)
                with RecoveryRunner(guest).mounted(base) as machine:
                    sources = locator.locate(watched.record, list(new.values()), machine.files)
                for digest, call in new.items():
                    places[digest].source = sources[call].place if call in sources else None
        return places

    @contextmanager
    def _outcome(
        self, cell: Cell, title: str, variation: Variation, seconds_if_failed: float, found: Hunt
    ) -> Iterator[tuple[CellOutcome, CellFolder]]:
        """Run a cell in a folder of its own. Raises if it is stopped from outside before it has failed."""
        around, job = self._around, replace(self._job, cell=cell, seconds_if_failed=seconds_if_failed)
        slots = around.slots if variation.explains else Slots()  # a spare guest would start too late to help
        with tempfile.TemporaryDirectory() as scratch:
            folder, progress = around.run.cell_elsewhere(Path(scratch)), Within(around.progress, title)
            own = replace(variation, kept=self._kept)
            outcome = run_cell(job, around.run, folder, slots, around.cancellation, progress, own)
            found.checks += outcome.result.coverage.checks
            stop = outcome.evidence.stop
            if stop and stop.is_resumable and outcome.result.verdict != "fail":
                around.cancellation.check()
                raise HostError(str(stop.problem))
            yield outcome, folder

    def _shrink(self, known: Hunt, found: Hunt, evidence: CellFolder) -> None:
        first = known.operations.ending
        assert first
        stop_at = time.monotonic() + max(_LEAST_SHRINKING_SECONDS, _SHRINKING_FACTOR * known.seconds)

        def in_time() -> str:
            if time.monotonic() > stop_at:
                raise _OutOfTime
            return f"shrinking, at {len(shrinker.best.operations)} operations"

        def watch(operations: Sequence[Operation]) -> Sequence[Watched]:
            self._around.progress.working(self._cell.name, in_time())
            try:
                return self._watcher.watch(operations).steps
            except Inconclusive:
                self._kept.guest_for(self._cell).discard()
                return []

        def fails(candidate: Candidate) -> bool:
            cell, _ = steps.crashing(
                self._cell, candidate.operations, [candidate.crashed], first.needs_a_restart
            )
            cell = cell.model_copy(update={"expected_kinds": None})
            variation = Variation(explains=False, audits=False, is_state_steady=True, notices_damage=True)
            with self._outcome(cell, in_time(), variation, 0, found) as (outcome, _):
                kinds = set(outcome.result.kinds)
            return bool(kinds & set(self._cell.expected_kinds or kinds))

        whole = Candidate(tuple(first.operations), first.crashed)
        shrinker = Shrinker(whole, watch, fails, sequences.largest_value(self._cell))
        with suppress(_OutOfTime):
            shrinker.run()
        ending = replace(first, is_shrunk=True)
        for candidate in dict.fromkeys([shrinker.best, whole]):
            if self._fails_as_a_plan(candidate, found, evidence):
                operations = list(candidate.operations)
                ending = replace(
                    ending, operations=operations, crashed=candidate.crashed, fails_as_a_plan=True
                )
                break
        found.operations.ending = ending

    def _fails_as_a_plan(self, candidate: Candidate, found: Hunt, evidence: CellFolder) -> bool:
        cell = steps.as_a_plan(self._cell, candidate.operations, candidate.crashed)
        seconds = math.inf if cell.expected_kinds else _REPRODUCER_SECONDS
        with self._outcome(cell, "the reproducer", Variation(), seconds, found) as (outcome, folder):
            if has_failed := outcome.result.verdict == "fail":
                evidence.take_files(folder, leave_out=[LOG])
        return has_failed


def _failing_step(cell: Cell, folder: CellFolder, result: CellResult) -> int:
    """The crashed step in which the first crash came, or the fault struck. With no failure, it is the last."""
    assert cell.crashed_steps
    failures = sorted(filter(fails_cell, result.violations), key=lambda one: bool(one.restart))
    if not failures:
        return cell.crashed_steps[-1]
    trace = folder.trace(failures[0].trace)
    earlier = strikes.of(trace) or restarts.of(trace)
    moment = earlier.at if earlier else failures[0].cut
    begun = sum(cut <= moment and (mark.verb, mark.key) == ("begin", STEP_KEY) for cut, mark in trace.marks())
    return max((step for step in cell.crashed_steps if step <= begun), default=cell.crashed_steps[0])
