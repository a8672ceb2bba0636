"""Showing how far a run has got. Messages that belong to no cell go through `logging`."""

from testbed.results import CellResult


class Progress:
    """Receives what each cell is doing, from any thread. It shows nothing; a front end overrides it."""

    def planned(self, cells: int) -> None: ...

    def working(self, cell: str, doing: str) -> None: ...

    def finished(self, result: CellResult) -> None: ...
