"""Telling long work to stop: on Ctrl-C, at a deadline, or at a run's first failure."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from testbed.errors import Cancelled, DeadlinePassed, FailedElsewhere

GRACE_SECONDS = 60  # past the deadline, to confirm and explain a violation that was seen just before it


class Cancellation:
    """A signal that the run must stop. Every wait calls `check` a few times a second, from any thread."""

    def __init__(self, seconds: float | None = None) -> None:
        self.deadline = None if seconds is None else time.monotonic() + seconds
        self.interrupted = threading.Event()
        self.failed = threading.Event()

    def check(self) -> None:
        """Raise `Cancelled` if the run is to stop."""
        if self.interrupted.is_set():
            raise Cancelled("the run was interrupted.")
        if self.deadline is not None and time.monotonic() > self.deadline:
            raise DeadlinePassed("the deadline passed. Raise --deadline, or run fewer cells with --only.")
        if self.failed.is_set():
            raise FailedElsewhere("--fail-fast ended the run at another cell's failure. Go on with --resume.")


class PartCancellation(Cancellation):
    """The run's signal, for a part of a cell's work that another part can make needless."""

    def __init__(self, run: Cancellation, called_off: threading.Event) -> None:
        super().__init__()
        self.deadline = run.deadline
        self.interrupted = run.interrupted
        self.failed = called_off
        self._run = run

    def check(self) -> None:
        self._run.check()
        super().check()


class CellCancellation(Cancellation):
    """The run's signal as one cell gets it. A cell may first finish with a violation that it has seen."""

    def __init__(self, run: Cancellation) -> None:
        super().__init__()
        self.deadline = run.deadline
        self.interrupted = run.interrupted
        self._run = run
        self._is_closing = False

    @contextmanager
    def closing(self) -> Iterator[None]:
        self._is_closing = True
        try:
            yield
        finally:
            self._is_closing = False

    def check(self) -> None:
        try:
            self._run.check()
        except (DeadlinePassed, FailedElsewhere):
            if not self._is_closing or (self.deadline and time.monotonic() > self.deadline + GRACE_SECONDS):
                raise
