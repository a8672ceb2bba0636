"""What goes into a check, and what comes out of it. `runner.py` makes one in a guest."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from testbed.disk.nbd import Device
from testbed.disk.overlay import Overlay, ReadableDisk
from testbed.judge.evidence import Observation
from testbed.syscalls.patch import Step
from testbed.vm.agent.command import Command, Running
from testbed.vm.agent.files import TreeDigest
from testbed.vm.guest import Guest
from testbed.workload.remote import Scenario


class StartOver(Exception):
    """A shortcut does not suit this program. All that was inferred is void, and the cell is to be explored again."""


@dataclass(frozen=True)
class Checked:
    """The result of one check."""

    observation: Observation
    # Its read set: each state that has these contents in these sectors gives the same. None if that is not known.
    reads: Mapping[int, int] | None = None
    cached: bool = False  # `recover` did not run, since an equal tree had been seen
    has_mounted: bool = True  # otherwise it took no guest, and does not count as a check
    seconds: float = 0  # that `recover` took
    recoveries: int = 1  # how often it gave this, on the one mount
    earlier: Observation | None = None  # what it first gave on that mount, if that was something else
    tree: TreeDigest | None = None  # of the mounted files, if one was taken
    view: Hashable = None  # for a tree of a model: what recovery saw of it
    is_from_the_host: bool = False
    contradicts_its_tree: bool = False  # `recover` has given something else on an equal tree
    lacks_probe: bool = False  # the guest could not tell which blocks of ext4's journal it had used

    @property
    def observations(self) -> list[Observation]:
        """Where there are two, either may be the one that was due."""
        return [self.earlier, self.observation] if self.earlier else [self.observation]

    @property
    def is_erratic(self) -> bool:
        """It hung or crashed, so it says nothing of other states."""
        return self.observation.timed_out or self.observation.kernel_failed


class Mounted(Protocol):
    """A crash state, while it is mounted."""

    guest: Guest
    seconds: float  # the time limit for one step

    def recover(self) -> Checked:
        """Run `recover`, `check` and `state`, as far as the plan has them."""

    def recover_anywhere(self) -> Checked:
        """The same, but with `--native` on the host. That reads all the files."""

    def mount_again(self) -> None:
        """Drop all that the guest has cached, and read nothing ahead from then on."""


@dataclass
class Check:
    """One state to check. A subclass may look at the mounted files in another way, or learn what was read."""

    disk: ReadableDisk  # it is never written to
    scenario: Scenario
    steps: Sequence[Step] = ()  # changes to make to the files first
    timeout_factor: float = 1
    reads_ahead: bool = True
    runs_fsck: bool = True  # if the cell does
    step_seconds: float | None = None  # a shorter time limit than usual, for the mount and the unmount
    stops_at_a_failure: bool = True  # no further command runs
    degrades: bool = True  # a RAID lacks a member, if its plan says so

    def device(self) -> Device:
        return Overlay.over(self.disk)

    def after_mount(self, guest: Guest, has_mounted: bool) -> None:
        """Called after each try to mount, even one that failed."""

    def look(self, mounted: Mounted) -> Checked:
        return mounted.recover()

    def adapt(self, command: Command) -> Command:
        """Called for each after-crash command, before it starts."""
        return command

    def after_command(self, running: Running) -> None:
        """Called for each after-crash command, once it has ended."""
