"""What a workload's calls say about its schedules: which add nothing, and how much work the others are."""

from bisect import bisect_left
from dataclasses import dataclass, field

from testbed.capture.schedules import Schedule
from testbed.plan.cell import Cell
from testbed.results import ScheduleName
from testbed.syscalls.record import Call, Return, volume_of

_ASYNCHRONOUS_IO = ("io_setup", "io_uring_setup", "io_uring_enter")
FILE_SYNCS = ("fsync", "fdatasync")
_SHORT_SERIES = 4  # of writes to one file; any further one is a repeat

# Each action adds a flush or two, and with it crash states.
_FREE_ACTIONS, _ACTIONS_PER_SYNC = 400, 4
_MAX_ACTIONS = 20_000  # those before `[crash] after` cost only their own time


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
    syncs: int = 0
    calls: int = 0
    # Of its changes and syncs, in the order of their first calls.
    sites: dict[int, None] = field(default_factory=dict)
    has_changes: bool = False
    volumes: set[int] = field(default_factory=set)  # that it changes
    has_unplaced_changes: bool = False  # a call may have changed any volume
    others_may_run: bool = False  # during some sync
    others_may_run_at_a_change: bool = False
    has_unseen_syncs: bool = False  # it can ask for one with no call of its own, which cannot be held
    has_unseen_changes: bool = False  # files can change with no call that the host sees return
    _series: tuple[int | None, int] = None, 0  # the file of the last writes, and how many
    _just_written: int | None = None  # the inode whose data the last event changed, with no sync

    @property
    def may_race_a_sync(self) -> bool:
        return self.others_may_run or self.has_unseen_syncs

    @property
    def has_threads_side_by_side(self) -> bool:
        return self.others_may_run or self.others_may_run_at_a_change

    @property
    def sequence_of_sites(self) -> tuple[int, ...]:
        """Where threads run side by side, the order is chance, and is left out."""
        return tuple(sorted(self.sites) if self.has_threads_side_by_side else self.sites)

    def on_event(self, synced_inode: int | None = None) -> None:
        self.leaves_data_dirty |= self._just_written not in (None, synced_inode) or self.has_unseen_changes
        self._just_written = None

    def on_call(self, call: Call, sees_result: bool) -> None:
        self.on_event(call.file.inode if call.name in FILE_SYNCS and call.file else None)
        self.syncs += call.syncs
        self.calls += 1
        self.others_may_run |= call.others_may_run and call.syncs
        self.others_may_run_at_a_change |= call.others_may_run and call.effect != "none"
        self.has_unseen_syncs |= call.name in _ASYNCHRONOUS_IO
        # A call on an io_uring does its work before it returns, and may never return.
        if call.name == "io_uring_enter" or (call.effect != "none" and not sees_result):
            self.has_unseen_changes = self.has_unplaced_changes = self.dirties_data = True

    def note_site(self, call: Call) -> None:
        """For a call that has not failed."""
        self.has_changes |= call.effect != "none"
        if call.effect != "none" or call.syncs:
            self.sites[call.site] = None

    def note_volume(self, call: Call, returned: Return) -> None:
        """For a call that has not failed."""
        if call.effect != "none":
            files = [file for file in (*call.files, returned.file) if file and file.mode]
            self.volumes.update(volume_of(file.inode) for file in files)
            self.has_unplaced_changes |= not files

    def may_have_changed(self, volume: int) -> bool:
        return volume in self.volumes or self.has_unplaced_changes

    def on_return(self, call: Call, result: int) -> None:
        self.on_event()
        self.leaves_data_dirty |= call.syncs and result < 0
        if result >= 0:
            self.dirties_data |= call.effect not in ("none", "metadata")
            self.has_unseen_changes |= call.effect == "unseen"
            if call.effect == "contents" and not call.syncs and call.file:
                self._just_written = call.file.inode

    def count_moment(self, cut: int, call: Call | None) -> bool:
        """Note a moment at which a schedule would act. Returns whether it is a repeat."""
        is_write = call and call.effect == "contents" and call.offset is not None
        written = call.file.inode if call and is_write and call.file else None
        self._series = written, self._series[1] + 1 if written and written == self._series[0] else 1
        is_repeat = self._series[1] > _SHORT_SERIES
        self.moments.append(cut)
        self.repeats += is_repeat
        return is_repeat

    def equal_schedule(self, schedule: Schedule, cell: Cell) -> tuple[ScheduleName, str] | None:
        """A simpler schedule that does just the same to this workload, and why."""
        holds_changes = self.others_may_run_at_a_change and cell.crash.method == "replay"
        if schedule.holds_syncs and not self.may_race_a_sync and not holds_changes:
            return "quiet", "no other thread can run during a sync" if self.syncs else "run makes no sync"
        if schedule.steps and not cell.has_disk:
            return "quiet", f"{cell.space} has every order of commits and write-back"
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
            and all(filesystem.traits.sync_begins_with_write_back for filesystem in cell.filesystems)
            and not self.leaves_data_dirty
        )

    def shares(self, first_cut: int) -> Shares:
        """Where the kernel acts in a sample, for the work to stay in proportion to the quiet execution's."""
        explored = len(self.moments) - bisect_left(self.moments, first_cut)
        affordable = _FREE_ACTIONS + _ACTIONS_PER_SYNC * self.syncs
        share = min(affordable / max(1, explored), max(affordable, _MAX_ACTIONS) / max(1, len(self.moments)))
        if share >= 1:
            return Shares()
        count, others = share * len(self.moments), len(self.moments) - self.repeats
        of_others = min(1, count / max(1, others))
        return Shares(of_others, max(0, count - others) / max(1, self.repeats))
