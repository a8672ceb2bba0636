"""Showing how far a run has got. Messages that belong to no cell go through `logging`."""

from testbed.results import CellResult


class Progress:
    """Receives what each cell is doing, from any thread. It shows nothing; a front end overrides it."""

    def planned(self, cells: int) -> None: ...

    def working(self, cell: str, doing: str, seconds_left: float | None = None) -> None:
        """Without `seconds_left`, the cell's last estimate stands."""

    def idle(self, cell: str) -> None:
        """The work on a cell has ended."""

    def finished(self, result: CellResult) -> None: ...


class Within(Progress):
    """For one part of a cell's work. The part's own estimate would say nothing of the cell, so it is dropped."""

    def __init__(self, whole: Progress, part: str) -> None:
        self._whole = whole
        self._part = part

    def working(self, cell: str, doing: str, seconds_left: float | None = None) -> None:
        self._whole.working(cell, f"{self._part}: {doing}")
