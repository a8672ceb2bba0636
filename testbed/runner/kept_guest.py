"""A guest, and the disk that `setup` left, for one cell or for several that differ only in what they run."""

from functools import cached_property
from pathlib import Path
from typing import Self

from testbed.base.cancellation import Cancellation, CellCancellation
from testbed.capture import execution
from testbed.disk.overlay import Overlay
from testbed.plan.cell import Cell
from testbed.store.folder import RunFolder
from testbed.store.job import Job
from testbed.vm.launcher import Launcher
from testbed.workload.cell_guest import CellGuest
from testbed.workload.native_use import NativeUse


class KeptGuest:
    """Each is made when it is first needed. `run` has the job's files."""

    def __init__(self, job: Job, run: RunFolder, log: Path, cancellation: Cancellation) -> None:
        self.cancellation = CellCancellation(cancellation)
        self.native = NativeUse(job.native)  # of the last cell
        self._job = job
        self._run = run
        self._log = log
        self._guest: CellGuest | None = None
        self._base: Overlay | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._guest:
            self._guest.__exit__()

    def guest_for(self, cell: Cell) -> CellGuest:
        self.native = NativeUse(self._job.native)
        guest = self._guest = self._guest or CellGuest(cell, self._launcher, self._log)
        guest.cell, guest.native = cell, self.native
        return guest

    def set_up(self, guest: CellGuest) -> Overlay:
        if self._base is None:
            self._base = execution.set_up(guest)
        return self._base

    @cached_property
    def _launcher(self) -> Launcher:
        job, run = self._job, self._run
        archives = [run.archive(name) for name in job.archives]
        return Launcher(job.cell, archives, self.cancellation, run.archive(job.data) if job.data else None)
