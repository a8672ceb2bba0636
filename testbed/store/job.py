"""A cell together with the files that it needs, which is the unit that is stored, resumed and sent to workers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from testbed.plan.cell import Cell


@dataclass(frozen=True)
class Job:
    """A cell, and the names of its archives under the run folder's files/."""

    cell: Cell
    archives: Sequence[str]  # each of its guests gets these
    trace: str | None = None  # an imported trace, with its base disk
    data: str | None = None  # `[workload] data`
    # Once the cell has failed unexpectedly and has run this long, it looks no further. It is not stored.
    seconds_if_failed: float = math.inf
    native: bool = False  # `--native`. It is never stored, since only a command line may ask for it

    @property
    def files(self) -> list[str]:
        return [*self.archives, *filter(None, (self.trace, self.data))]
