"""Where a run's cells run: on this machine, or on a cluster's workers."""

from collections.abc import Sequence
from typing import Protocol

from testbed import jobs
from testbed.guest import qemu
from testbed.guest.launcher import Launcher
from testbed.plan.cell import Cell
from testbed.progress import Progress
from testbed.results import CellResult
from testbed.resume import Job
from testbed.run_cell import run_cell
from testbed.store import RunFolder


class Place(Protocol):
    hosts: set[tuple[str, str]]  # the QEMU version and the accelerator of each, as far as they are known

    def get_ready(self, cells: Sequence[Cell]) -> None:
        """Build their images, and refuse what cannot run here."""

    def default_jobs(self, cells: Sequence[Cell]) -> int: ...

    def run_cell(self, job: Job, run: RunFolder, slots: jobs.Slots) -> CellResult:
        """Fill the cell's folder. Any thread may call this. It raises only if it cannot store a result."""


class Here:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self.hosts: set[tuple[str, str]] = set()

    def get_ready(self, cells: Sequence[Cell]) -> None:
        version = qemu.version()
        first, *_ = [Launcher(cell, [], self._progress) for cell in cells]
        self._progress.say(f"guests run under {first.speed}")
        self.hosts.add((version, first.accelerator))

    def default_jobs(self, cells: Sequence[Cell]) -> int:
        return jobs.default_jobs(cells)

    def run_cell(self, job: Job, run: RunFolder, slots: jobs.Slots) -> CellResult:
        return run_cell(job, run, run.cell(job.cell.name), slots, self._progress)
