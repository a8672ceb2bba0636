"""Telling long work to stop: on Ctrl-C, or at a deadline."""

import threading
import time

from testbed.errors import Cancelled


class Cancellation:
    """A signal that the run must stop. Every wait calls `check` a few times a second, from any thread."""

    def __init__(self, seconds: float | None = None) -> None:
        self.deadline = None if seconds is None else time.monotonic() + seconds
        self.interrupted = threading.Event()

    def check(self) -> None:
        """Raise `Cancelled` if the run was interrupted or its deadline has passed."""
        if self.interrupted.is_set():
            raise Cancelled("the run was interrupted.")
        if self.deadline is not None and time.monotonic() > self.deadline:
            raise Cancelled("the deadline passed. Raise --deadline, or run fewer cells with --only.")
