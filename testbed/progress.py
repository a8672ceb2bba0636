"""What long work has in common: it can be told to stop, and it says how it is going."""

import threading
import time

from testbed.errors import Cancelled
from testbed.results import CellResult


class Progress:
    """Silent; a front end overrides what it shows. Any thread may call any method."""

    def __init__(self) -> None:
        self.deadline: float | None = None  # on the monotonic clock
        self.interrupted = threading.Event()

    def check(self) -> None:
        """Every wait calls this, a few times a second."""
        if self.interrupted.is_set():
            raise Cancelled("the run was interrupted.")
        if self.deadline is not None and time.monotonic() > self.deadline:
            raise Cancelled("the deadline passed. Raise --deadline, or run fewer cells with --only.")

    def say(self, message: str) -> None: ...

    def planned(self, cells: int) -> None: ...

    def working(self, cell: str, doing: str) -> None: ...

    def finished(self, result: CellResult) -> None: ...
