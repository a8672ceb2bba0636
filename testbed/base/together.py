"""Running independent slow steps at the same time."""

from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import TypeVar

from testbed.base.cancellation import Cancellation

T = TypeVar("T")


class _Nested(Cancellation):
    """Can be interrupted alone, and also stops when the outer one does."""

    def __init__(self, outer: Cancellation) -> None:
        super().__init__()
        self._outer, self.deadline = outer, outer.deadline

    def check(self) -> None:
        self._outer.check()
        super().check()


def together(cancellation: Cancellation, *steps: Callable[[Cancellation], T]) -> list[T]:
    """Their results, in order. The first to fail stops the others, and its error is raised."""
    nested = _Nested(cancellation)
    with ThreadPoolExecutor(len(steps), "step") as threads:
        futures = [threads.submit(step, nested) for step in steps]
        try:
            while True:
                # With a timeout, since Ctrl-C does not always end a wait.
                done, running = wait(futures, 0.2, FIRST_EXCEPTION)
                results = [future.result() for future in futures if future in done]
                if not running:
                    return results
        finally:
            nested.interrupted.set()
