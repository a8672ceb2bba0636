"""Schedules: the ways in which the kernel may behave between a workload's calls. docs/schedules.md has the rules."""

from dataclasses import dataclass
from typing import Literal

from testbed.results import ScheduleName

Provocation = Literal["commit", "writeback"]
Method = Literal["ptrace", "notify"]  # how the supervisor stops the workload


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
