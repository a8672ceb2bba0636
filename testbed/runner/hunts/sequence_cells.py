"""Running the cells that are made from sequences of operations, one after another in one guest."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from testbed.base.progress import Within
from testbed.base.slots import Slots
from testbed.capture import rehearsal
from testbed.check.runner import RecoveryRunner
from testbed.disk.overlay import Overlay
from testbed.errors import HostError
from testbed.operations.watching import Watcher
from testbed.plan.cell import Cell
from testbed.report.outcome import CellOutcome
from testbed.runner.cell import Variation, run_cell
from testbed.runner.hunts.kind import Surroundings
from testbed.runner.kept_guest import KeptGuest
from testbed.store.cell_folder import CellFolder
from testbed.store.hunt_schema import Hunt
from testbed.store.job import Job
from testbed.workload.cell_guest import CellGuest
from testbed.workload.native_use import NativeUse


class SequenceCells:
    def __init__(self, job: Job, around: Surroundings, kept: KeptGuest) -> None:
        self.cell = job.cell  # the one with the operations
        self.cancellation = kept.cancellation
        self.watcher = Watcher(job.cell, around.home, self.ready)
        self._job = job
        self._around = around
        self._kept = kept

    @property
    def native(self) -> NativeUse:
        """Of the last cell."""
        return self._kept.native

    def working(self, doing: str) -> None:
        self._around.progress.working(self.cell.name, doing)

    def ready(self, cell: Cell) -> tuple[CellGuest, Overlay]:
        self.cancellation.check()
        guest = self._kept.guest_for(cell)
        return guest, guest.retrying(lambda: self._kept.set_up(guest))

    def discard_the_guest(self) -> None:
        self._kept.guest_for(self.cell).discard()

    @contextmanager
    def outcome(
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

    def require_steady(self, cell: Cell, title: str, outcome: CellOutcome, folder: CellFolder) -> None:
        """For a cell that has trusted `state`, and has not passed. The fault may be that of `state`."""
        if (baseline := outcome.evidence.baseline) and baseline.states:
            guest, base = self.ready(cell)
            working = partial(Within(self._around.progress, title).working, cell.name)
            rehearsal.require_steady(RecoveryRunner(guest), folder, base, baseline.states, working)
