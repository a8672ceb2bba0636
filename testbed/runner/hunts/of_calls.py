"""A cell with `[workload] generate`: its sequences are calls, and the filesystem is what is tested."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from testbed.hunt import findings, result
from testbed.hunt.hunter import hunter_for
from testbed.hunt.shares import Search
from testbed.plan.cell import Cell
from testbed.results import CellResult
from testbed.runner.hunts.kind import HuntKind, Surroundings, first_free
from testbed.store.cell_folder import CellFolder
from testbed.store.hunt_schema import Hunt

_NUMBERS_FOR_A_SEQUENCE = {"random": 1, "exhaustive": 12}  # few numbers of the second stand for a valid one


class OfCalls(HuntKind):
    @staticmethod
    def takes(cell: Cell) -> bool:
        return bool(cell.workload.generate)

    @contextmanager
    def searching(self, around: Surroundings) -> Iterator[Search]:
        with hunter_for(self.cell, around.home.log_path, around.cancellation) as hunter:
            yield lambda share, found, evidence: hunter.search(share, found)

    def next_numbers(self, hunt: Hunt, taken: Sequence[range], share_size: int) -> range | None:
        """The first share is short, since it must show which calls the filesystem supports."""
        if min(self.left(hunt)) <= 0 or (taken and not hunt.context):
            return None
        first, last = first_free(hunt, taken)
        size = share_size * _NUMBERS_FOR_A_SEQUENCE[str(self.cell.workload.generate)] if hunt.context else 1
        return range(first, min(last + 1, first + size))

    def merge(self, whole: Hunt, share: Hunt) -> None:
        findings.merge(whole, share, self.cell)

    def result_of(self, hunt: Hunt, folder: CellFolder) -> tuple[CellResult, dict[str, str]]:
        return result.result_of(self.cell, hunt)

    def spent(self, hunt: Hunt) -> int:
        return findings.spent(hunt)

    def seconds_left(self, hunt: Hunt) -> float | None:
        seconds, checks = self.left(hunt)
        seconds = min(seconds, checks * hunt.seconds / hunt.checks if hunt.checks else math.inf)
        return seconds if seconds < math.inf else None

    def states(self, hunt: Hunt) -> int:
        return hunt.checks
