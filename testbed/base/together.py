"""Running independent slow steps at the same time."""

from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from typing import TypeVar

from testbed.base.cancellation import Cancellation

T = TypeVar("T")

# Only the main thread runs the handler of Ctrl-C, and the signal does not always end its wait.
_POLL_SECONDS = 0.2


class _Nested(Cancellation):
    """Can be interrupted alone, and also stops when the outer one does."""

    def __init__(self, outer: Cancellation) -> None:
        super().__init__()
        self._outer, self.deadline = outer, outer.deadline

    def check(self) -> None:
        self._outer.check()
        super().check()


def awaited(future: Future[T], check: Callable[[], None] = lambda: None) -> T:
    """Its result. `check` is called meanwhile, and may raise."""
    while not wait([future], _POLL_SECONDS).done:
        check()
    return future.result()


def together(cancellation: Cancellation, *steps: Callable[[Cancellation], T]) -> list[T]:
    """Their results, in order. The first to fail stops the others, and its error is raised."""
    nested = _Nested(cancellation)
    with ThreadPoolExecutor(len(steps), "step") as threads:
        futures = [threads.submit(step, nested) for step in steps]
        try:
            while True:
                done, running = wait(futures, _POLL_SECONDS, FIRST_EXCEPTION)
                results = [future.result() for future in futures if future in done]
                if not running:
                    return results
        finally:
            nested.interrupted.set()
