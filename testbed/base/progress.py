"""Showing how far a run has got. Messages that belong to no cell go through `logging`."""

from testbed.results import CellResult


class Progress:
    """Receives what each cell is doing, from any thread. It shows nothing; a front end overrides it."""

    def planned(self, cells: int) -> None: ...

    def working(self, cell: str, doing: str) -> None: ...

    def counted(self, cell: str, counts: str) -> None:
        """Like `working`, for a cell that may run for hours: these are worth a line in a log now and then."""

    def finished(self, result: CellResult) -> None: ...
