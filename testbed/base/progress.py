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
