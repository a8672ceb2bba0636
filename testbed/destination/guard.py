"""Limits on a guest's use of one destination, and errors in the threads that serve it.

If the destination fails to answer, the workload fails too, and must not be blamed for it. So the first error
is kept, and raised when the destination closes.
"""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from testbed.base.limits import MiB
from testbed.errors import Inconclusive

# Bytes are counted at the socket, since paramiko buffers packets and channel data of any length.
LIMITS = {"bytes": 64 * MiB, "events": 10_000, "SSH sessions": 1000}


class Guard:
    """Counts a destination's use against `LIMITS`, and keeps the first error of its threads."""

    def __init__(self) -> None:
        self.failure: Exception | None = None
        self._used: Counter[str] = Counter()
        self._lock = threading.Lock()

    def use(self, what: str, amount: int = 1) -> None:
        with self.noting_failure(), self._lock:
            self._used[what] += amount
            if self._used[what] > LIMITS[what]:
                raise Inconclusive(
                    f"one command took the destination over {LIMITS[what]:,} {what}. "
                    "Send fewer or smaller requests, and bound the retries."
                )

    @contextmanager
    def noting_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.failure = self.failure or error
            raise

    @contextmanager
    def serving(self, *disconnects: type[Exception]) -> Iterator[None]:
        """Wrap a thread's work, and keep any error as `failure`, except the client's `disconnects`."""
        with suppress(Exception), self.noting_failure(), suppress(*disconnects):
            yield
