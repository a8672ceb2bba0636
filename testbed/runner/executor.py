"""Where a run's cells run: on this machine, or on a cluster's workers."""

import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from testbed.base.cancellation import Cancellation, PartCancellation
from testbed.base.progress import Progress
from testbed.base.slots import Slots
from testbed.hunt.shares import Hunters, Search
from testbed.plan.cell import Cell
from testbed.report.outcome import CellOutcome
from testbed.results import CellResult
from testbed.runner import jobs
from testbed.runner.cell import run_cell
from testbed.runner.hunts.kind import Surroundings
from testbed.runner.hunts.registry import kind_of
from testbed.runner.native import require_the_host
from testbed.store.folder import RunFolder
from testbed.store.job import Job
from testbed.vm.hypervisor import accelerator, qemu
from testbed.vm.launcher import Launcher

_log = logging.getLogger(__name__)


class Executor(Protocol):
    """Runs cells, and fills their folders."""

    hosts: set[tuple[str, str]]  # the QEMU version and the accelerator of each, as far as they are known
    progress: Progress

    def get_ready(self, cells: Sequence[Cell], native: bool) -> None:
        """Build their images, and refuse what cannot run here."""

    def default_jobs(self, cells: Sequence[Cell]) -> int: ...

    def run_cell(self, job: Job, run: RunFolder, slots: Slots) -> CellResult:
        """Fill the cell's folder. Any thread may call this. It raises only if it cannot store a result."""

    def hunters(self, job: Job, run: RunFolder, slots: Slots) -> Hunters:
        """For a cell whose work is shared out in ranges of sequences."""


class LocalExecutor:
    """Runs cells on this machine. `on_outcome` is given the facts behind each result, in the cell's thread."""

    def __init__(
        self,
        progress: Progress,
        cancellation: Cancellation,
        on_outcome: Callable[[CellOutcome], None] = lambda outcome: None,
    ) -> None:
        self.progress = progress
        self._cancellation = cancellation
        self._on_outcome = on_outcome
        self.hosts: set[tuple[str, str]] = set()

    def get_ready(self, cells: Sequence[Cell], native: bool) -> None:
        version = qemu.version()
        first, *_ = [Launcher(cell, [], self._cancellation) for cell in cells]
        if native:
            require_the_host(cells, self._cancellation)
        _log.info(f"guests run under {first.speed}")
        self.hosts.add((version, first.accelerator))

    def default_jobs(self, cells: Sequence[Cell]) -> int:
        return jobs.default_jobs(cells)

    def run_cell(self, job: Job, run: RunFolder, slots: Slots) -> CellResult:
        outcome = run_cell(job, run, run.cell(job.cell.name), slots, self._cancellation, self.progress)
        self._on_outcome(outcome)
        if accelerator.has_given_up_kvm():
            self.hosts.add((qemu.version(), "tcg"))
        return outcome.result

    def hunters(self, job: Job, run: RunFolder, slots: Slots) -> Hunters:
        def searching(called_off: threading.Event) -> AbstractContextManager[Search]:
            cancellation = PartCancellation(self._cancellation, called_off)
            return kind_of(job).searching(
                Surroundings(run, run.cell(job.cell.name), slots, cancellation, self.progress)
            )

        return Hunters(searching, slots, share_size=4)
