"""Schedules: the ways in which the kernel may behave between a workload's calls. docs/schedules.md has the rules."""

from bisect import bisect_left
from dataclasses import dataclass, field
from typing import Literal

from testbed.plan.cell import Cell
from testbed.plan.tables.crash import Provocation
from testbed.results import ScheduleName

Method = Literal["ptrace", "notify"]  # how the supervisor stops the workload

# Each action adds a flush or two, and with it basic states that are checked whatever the budget.
_FREE_ACTIONS, _ACTIONS_PER_SYNC = 400, 4
_MAX_ACTIONS = 20_000  # those before `[crash] after` cost only their own time

# How long `slow` holds a sync: in all, shared among the syncs; and the least and the most for one.
_WHILE_BUSY_MS = 30_000, 50, 10_000
_WHILE_SLEEPING_MS = 10_000, 4, 2_000


@dataclass(frozen=True)
class Schedule:
    """One way for the kernel to behave."""

    name: ScheduleName
    steps: tuple[Provocation, ...] = ()  # after each call that changes something
    holds_syncs: bool = False

    @property
    def last_steps(self) -> tuple[Provocation, ...]:
        """Write-back changes metadata too, and no later call will commit that."""
        return ("commit",) if len(self.steps) > 1 else ()


QUIET = Schedule("quiet")
SCHEDULES = {
    schedule.name: schedule
    for schedule in (
        QUIET,
        Schedule("commit", ("commit",)),
        Schedule("writeback", ("writeback",)),
        Schedule("both", ("commit", "writeback")),
        Schedule("slow", holds_syncs=True),
    )
}


@dataclass(frozen=True)
class Shares:
    """The share of the moments at which the kernel acts. A repeat is a write in a long series to one file."""

    of_others: float = 1
    of_repeats: float = 1


@dataclass
class Activity:
    """What a supervised execution did, as far as that bears on the schedules."""

    moments: list[int] = field(default_factory=list)  # the crash points at which a schedule would act
    repeats: int = 0  # among them
    dirties_data: bool = False
    leaves_data_dirty: bool = False  # after some change of data, its file's sync is not the very next event
    maps_files: bool = False
    syncs: int = 0
    others_may_run: bool = False  # during some sync
    has_unseen_syncs: bool = False  # it can ask for one with no call of its own, which cannot be held

    def equal_schedule(self, schedule: Schedule, cell: Cell) -> tuple[ScheduleName, str] | None:
        """A simpler schedule that does just the same to this workload, and why."""
        if schedule.holds_syncs and not self.others_may_run and not self.has_unseen_syncs:
            return "quiet", "no other thread can run during a sync" if self.syncs else "run makes no sync"
        if schedule.steps and cell.filesystem.traits.is_model:
            return "quiet", "posix has every order of commits and write-back"
        if schedule.steps and not self.moments:
            return "quiet", "run changes nothing"
        if "writeback" not in schedule.steps:
            return None
        without_write_back: ScheduleName = "commit" if "commit" in schedule.steps else "quiet"
        if not self.dirties_data:
            return without_write_back, "run writes no data"
        if self._syncs_each_write_at_once(cell):
            return without_write_back, "each write is synced at once"
        return None

    def _syncs_each_write_at_once(self, cell: Cell) -> bool:
        # A request to the destination, or a printed ack, has no exact place among the calls.
        sees_every_event = not (cell.destination or cell.workload.ack_pattern or self.others_may_run)
        return (
            sees_every_event
            and cell.filesystem.traits.sync_begins_with_write_back
            and not self.leaves_data_dirty
        )

    def shares(self, first_cut: int) -> Shares:
        """Where the kernel can act, for the work to stay in proportion to the quiet execution's."""
        explored = len(self.moments) - bisect_left(self.moments, first_cut)
        affordable = _FREE_ACTIONS + _ACTIONS_PER_SYNC * self.syncs
        share = min(affordable / max(1, explored), max(affordable, _MAX_ACTIONS) / max(1, len(self.moments)))
        if share >= 1:
            return Shares()
        count, others = share * len(self.moments), len(self.moments) - self.repeats
        of_others = min(1, count / max(1, others))
        return Shares(of_others, max(0, count - others) / max(1, self.repeats))

    def hold_ms(self) -> tuple[int, int]:
        """How long one sync may be held while another thread is busy, and while one sleeps."""
        busy, sleeping = (
            max(least, min(most, total // max(1, self.syncs)))
            for total, least, most in (_WHILE_BUSY_MS, _WHILE_SLEEPING_MS)
        )
        return busy, sleeping
