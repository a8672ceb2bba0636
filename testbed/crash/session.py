"""What a crash method is given."""

import time
from dataclasses import dataclass, field

from testbed.base.cancellation import Cancellation
from testbed.base.progress import Progress
from testbed.crash.spare_guests import SpareGuests
from testbed.judge.oracle import Oracle
from testbed.plan.cell import Cell
from testbed.store.cell_folder import CellFolder
from testbed.workload.baseline import Prepared
from testbed.workload.cell_guest import CellGuest
from testbed.workload.recovery import RecoveryRunner


@dataclass(frozen=True)
class CellSession:
    """One cell whose baseline is sound, and the means to run and judge it. It holds no results."""

    guest: CellGuest
    folder: CellFolder
    oracle: Oracle
    prepared: Prepared
    spares: SpareGuests
    cancellation: Cancellation
    progress: Progress
    started: float = field(default_factory=time.monotonic)  # when work on the cell began

    @property
    def cell(self) -> Cell:
        return self.guest.cell

    @property
    def recovery(self) -> RecoveryRunner:
        return RecoveryRunner(self.guest, self.prepared.recover_timeout)

    def working(self, doing: str) -> None:
        self.progress.working(self.cell.name, doing)
