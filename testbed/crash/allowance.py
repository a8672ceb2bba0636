"""`[crash] budget` and `checks`: how much one exploration may check beyond what it must."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from testbed.plan.tables.crash import CrashTable

_CHECK_WITH_NO_MOUNT = 1 / 128


class Allowance:
    """A `share` of the plan's budget. Its time runs only within `running`."""

    def __init__(self, crash: CrashTable, share: float = 1) -> None:
        self._spent_checks = 0.0
        self._counts_checks = crash.checks is not None
        self._whole = share * (crash.checks or crash.budget_seconds or 0)
        self._spent_seconds = 0.0
        self._since: float | None = None

    @contextmanager
    def running(self) -> Iterator[None]:
        self._since = time.monotonic()
        try:
            yield
        finally:
            self._spent_seconds = self._seconds()
            self._since = None

    def count_a_check(self, has_mounted: bool = True) -> None:
        """One that needs no mount is nearly free. But there may be millions of those."""
        if self._since is not None:
            self._spent_checks += 1 if has_mounted else _CHECK_WITH_NO_MOUNT

    @property
    def share_spent(self) -> float:
        spent = self._spent_checks if self._counts_checks else self._seconds()
        return min(1, spent / self._whole) if self._whole else 1

    @property
    def is_used_up(self) -> bool:
        """Never outside `running`, where the work is not limited."""
        return self._since is not None and self.share_spent == 1

    def _seconds(self) -> float:
        return self._spent_seconds + (0 if self._since is None else time.monotonic() - self._since)
