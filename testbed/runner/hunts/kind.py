"""What differs between the cells that try many sequences."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

from testbed.base import spans
from testbed.base.cancellation import Cancellation
from testbed.base.progress import Progress
from testbed.base.slots import Slots
from testbed.hunt.shares import Search
from testbed.plan.cell import Cell
from testbed.results import CellResult
from testbed.store.cell_folder import CellFolder
from testbed.store.folder import RunFolder
from testbed.store.hunt_schema import Hunt
from testbed.store.job import Job


@dataclass(frozen=True)
class Surroundings:
    """Where one search runs. `run` has the job's files, and `home` takes the log."""

    run: RunFolder
    home: CellFolder
    slots: Slots
    cancellation: Cancellation
    progress: Progress


class HuntKind(ABC):
    """For one cell."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.cell = job.cell

    @staticmethod
    @abstractmethod
    def takes(cell: Cell) -> bool: ...

    @abstractmethod
    def searching(self, around: Surroundings) -> AbstractContextManager[Search]:
        """A search with a guest of its own."""

    @abstractmethod
    def next_numbers(self, hunt: Hunt, taken: Sequence[range], share_size: int) -> range | None:
        """For the next share. None if there is none, or none until one of those that are `taken` is back."""

    @abstractmethod
    def merge(self, whole: Hunt, share: Hunt) -> None: ...

    @abstractmethod
    def result_of(self, hunt: Hunt, folder: CellFolder) -> tuple[CellResult, dict[str, str]]:
        """The result, and the texts of its reproducers by their names."""

    def spent(self, hunt: Hunt) -> int:
        """Of `[crash] checks`."""
        return hunt.checks

    def left(self, hunt: Hunt) -> tuple[float, float]:
        """Of the budget, in seconds and in checks."""
        crash = self.cell.crash
        seconds = math.inf if crash.budget_seconds is None else crash.budget_seconds - hunt.seconds
        return seconds, math.inf if crash.checks is None else crash.checks - self.spent(hunt)

    def seconds_left(self, hunt: Hunt) -> float | None:
        """An estimate, if there is one."""
        return None

    def states(self, hunt: Hunt) -> int | None:
        """How many were decided, where each took a check of its own."""
        return None


def first_free(hunt: Hunt, taken: Sequence[range]) -> spans.Span:
    used = spans.union([*hunt.done, *((one[0], one[-1]) for one in taken if one)])
    return spans.subtract([(0, spans.NEVER)], used)[0]
