"""What a guest may use up at one destination, and what went wrong in the threads that serve it.

A client that is not answered fails, and would be blamed for it. So the first failure is kept, and raised when the
destination closes.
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
    def serving(self, *hang_ups: type[Exception]) -> Iterator[None]:
        """The whole of a thread's work. `hang_ups` are the client's doing, and so no failure."""
        with suppress(Exception), self.noting_failure(), suppress(*hang_ups):
            yield
