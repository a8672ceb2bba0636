"""What a crash method is given."""

import time
from collections.abc import Callable, Hashable, MutableMapping, Set
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from testbed.base.cancellation import CellCancellation
from testbed.base.progress import Progress
from testbed.capture.baseline import Prepared
from testbed.capture.life import FIRST_LIFE, Life
from testbed.check.runner import RecoveryRunner
from testbed.check.tree_cache import TreeCache
from testbed.crash.forecast import Forecast
from testbed.crash.spare_guests import SpareGuests
from testbed.crash.stopping import Stopping
from testbed.judge.evidence import Execution
from testbed.judge.oracle import Oracle
from testbed.plan.cell import Cell
from testbed.results import ScheduleName
from testbed.spaces.registry import space_of
from testbed.spaces.space import StateSpace
from testbed.store.cell_folder import CellFolder
from testbed.trace.layout import Outage
from testbed.workload.cell_guest import CellGuest

if TYPE_CHECKING:
    from testbed.crash.method import CrashResult


@dataclass(frozen=True)
class CellSession:
    """One cell whose baseline is sound, and the means to run and judge it. It holds no results."""

    guest: CellGuest
    folder: CellFolder
    oracle: Oracle
    prepared: Prepared
    spares: SpareGuests
    cancellation: CellCancellation
    progress: Progress
    stopping: Stopping = field(default_factory=Stopping)
    explain_failures: Callable[["CellSession", "CrashResult"], None] = lambda session, result: None
    started: float = field(default_factory=time.monotonic)  # when work on the cell began
    forecast: Forecast = field(default_factory=Forecast)
    # By trace, for as long as each is in use. One may be large, and may take a guest to load.
    spaces: MutableMapping[str, StateSpace] = field(default_factory=WeakValueDictionary)
    trees: TreeCache = field(default_factory=TreeCache)
    # After a restart, a life has a session of its own. Its baseline is that life's quiet execution.
    life: Life = FIRST_LIFE
    only_schedules: tuple[ScheduleName, ...] | None = None
    # Only the calls from these sites have basic states. None stands for all.
    only_sites: Callable[[Execution], Set[Hashable] | None] = lambda execution: None
    # Call sites of changes, which `slow` holds in one execution only.
    held_before: frozenset[int] = frozenset()
    budget_share: float = 1
    audits: bool = True

    @property
    def schedules(self) -> tuple[ScheduleName, ...]:
        return self.only_schedules or self.cell.schedules

    @property
    def cell(self) -> Cell:
        return self.guest.cell

    @property
    def outage(self) -> Outage:
        """Which disks its power cuts reach."""
        return self.prepared.supervised.setting.outage if self.prepared.supervised else Outage()

    def trace_name(self, name: str) -> str:
        """Each outage has traces of its own."""
        return "-".join([name, "cutting", "+".join(self.outage.cut_off)]) if self.outage.cut_off else name

    @property
    def recovery(self) -> RecoveryRunner:
        return RecoveryRunner(self.guest, self.prepared.recover_timeout)

    def trees_of_one_execution(self) -> TreeCache:
        """A destination's states have the same names in each execution, and need not be the same."""
        return self.trees.emptied() if self.cell.destination else self.trees

    def space(self, trace: str) -> StateSpace:
        space = self.spaces.get(trace) or space_of(self.cell).load(self.recovery, self.folder, trace)
        self.spaces[trace] = space
        return space

    def working(self, doing: str, share: float = 0) -> None:
        """`share` is how much of the current trace's work is done, if that is known."""
        self.progress.working(self.cell.name, doing, self.forecast.seconds_left(share) if share else None)
