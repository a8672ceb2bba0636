"""When a cell that has seen a violation must hurry, or stop. None of this can turn a cell into a pass."""

import math
import time
from collections.abc import Set

from testbed.errors import AlreadyFailed


class Stopping:
    """For one cell, from its start. `seconds_if_failed` is how long it may run if it has a confirmed failure."""

    def __init__(self, deadline: float | None = None, seconds_if_failed: float = math.inf) -> None:
        now = time.monotonic()
        self._has_failed = False
        self._stop_at = now + seconds_if_failed
        # The second half of the time is kept for confirming and explaining.
        self._hurry_at = min(self._stop_at, math.inf if deadline is None else (now + deadline) / 2)
        self.is_limited = self._hurry_at < math.inf
        # Something outside the cell may end it: the deadline, or another cell's failure.
        self.explains_at_once = deadline is not None or seconds_if_failed == 0
        self.has_news = False  # a new kind of violation has been seen, and has not had its second check
        self._kinds: set[str] = set()

    def saw(self, kinds: Set[str]) -> None:
        """One check has broken a promise in these ways."""
        self.has_news |= not kinds <= self._kinds
        self._kinds |= kinds

    def confirmed(self, has_failed: bool) -> None:
        """Each violation so far has had its second check."""
        self.has_news = False
        self._has_failed = has_failed

    def forget(self) -> None:
        """The cell starts over."""
        self._has_failed = self.has_news = False
        self._kinds = set()

    @property
    def must_confirm_now(self) -> bool:
        return self.has_news and time.monotonic() >= self._hurry_at

    @property
    def is_about_to_stop(self) -> bool:
        return self._has_failed and self._stop_at < math.inf

    def check(self) -> None:
        """Raise if the cell has failed, and has had its time."""
        if self._has_failed and time.monotonic() >= self._stop_at:
            raise AlreadyFailed("a failure was found.")
