"""Schedules: the ways in which the kernel may behave between a workload's calls. docs/schedules.md has the rules."""

from dataclasses import dataclass
from typing import Literal

from testbed.results import ScheduleName

# The last writes back one file at a time, in pieces, and commits after each piece.
Provocation = Literal["commit", "writeback", "piecewise"]
Method = Literal["ptrace", "notify"]  # how the supervisor stops the workload


@dataclass(frozen=True)
class Schedule:
    """One way for the kernel to behave."""

    name: ScheduleName
    steps: tuple[Provocation, ...] = ()  # after each call that changes something
    holds_syncs: bool = False
    waits_for_syncs: bool = False  # its steps come only before a sync, at a mark, and at the end

    @property
    def last_steps(self) -> tuple[Provocation, ...]:
        """Write-back changes metadata too, and no later call will commit that."""
        return ("commit",) if len(self.steps) > 1 else ()


QUIET = Schedule("quiet")
ANY_ORDER = Schedule("any-order")
SCHEDULES = {
    schedule.name: schedule
    for schedule in (
        QUIET,
        ANY_ORDER,
        Schedule("commit", ("commit",)),
        Schedule("writeback", ("writeback",)),
        Schedule("both", ("commit", "writeback")),
        Schedule("slow", holds_syncs=True),
    )
}
# What `any-order` does for a program that its model cannot follow.
PIECEWISE = Schedule("any-order", ("piecewise",), waits_for_syncs=True)
