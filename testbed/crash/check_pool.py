"""Checking a stream of crash states with as many guests as there are jobs for.

Results come back in the stream's order, and spare guests only work ahead. So one job and many learn the same
things in the same order, and find the same violations.
"""

from collections import deque
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

from testbed.check.runner import RecoveryRunner
from testbed.crash.session import CellSession
from testbed.search.explorer import Probe
from testbed.workload.cell_guest import CellGuest

T = TypeVar("T")

_LOOKAHEAD = 32  # fixed, since it decides what the stream knows when it offers a state
_CHECKS_BEFORE_MORE_GUESTS = 8  # a small cell is done before another guest would be warm


@dataclass
class _Queued(Generic[T]):
    probe: Probe
    identity: Hashable
    result: Future[T] | None = None


class CheckPool:
    """The cell's own guest, and further ones while jobs are spare. `checks` counts the checks that were started."""

    def __init__(self, session: CellSession, checks: int = 0) -> None:
        self.checks = checks
        self._session = session
        self._idle = [session.recovery]
        self._borrowed: list[CellGuest] = []
        self._busy: dict[Future[Any], RecoveryRunner] = {}
        self._threads = ThreadPoolExecutor(_LOOKAHEAD, "check")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown()
        for guest in self._borrowed:
            self._session.spares.give_back(guest)

    def results(
        self,
        probes: Iterator[Probe],
        identity: Callable[[Probe], Hashable],
        wanted: Callable[[Probe], bool],
        check: Callable[[RecoveryRunner, Probe], T],
    ) -> Iterator[tuple[Probe, T]]:
        """Each probe that is still wanted when its turn comes, with its result.

        Two probes with the same `identity` are never checked at once, since the first will decide the second.
        """
        queue: deque[_Queued[T]] = deque()
        while True:
            while len(queue) < _LOOKAHEAD and (probe := next(probes, None)):
                self._session.cancellation.check()
                if wanted(probe):
                    queue.append(_Queued(probe, identity(probe)))
            if not queue:
                return
            if wanted(queue[0].probe):
                while not (result := queue[0].result) or not result.done():
                    self._dispatch(queue, wanted, check)
                    wait(self._busy, return_when=FIRST_COMPLETED)
                yield queue[0].probe, result.result()
            queue.popleft()

    def _dispatch(
        self,
        queue: deque[_Queued[T]],
        wanted: Callable[[Probe], bool],
        check: Callable[[RecoveryRunner, Probe], T],
    ) -> None:
        self._idle += [self._busy.pop(future) for future in list(self._busy) if future.done()]
        earlier = set()
        for queued in queue:
            if (
                not self._idle
                and not self._borrow(self._session.spares.take_idle())
                and not self._may_add_guest()
            ):
                return
            if not queued.result and queued.identity not in earlier and wanted(queued.probe):
                if not self._idle and not self._borrow(self._session.spares.add()):
                    return
                recovery = self._idle.pop()
                queued.result = self._threads.submit(check, recovery, queued.probe)
                self._busy[queued.result] = recovery
                self.checks += 1
            earlier.add(queued.identity)

    def _may_add_guest(self) -> bool:
        return self.checks >= _CHECKS_BEFORE_MORE_GUESTS and self._session.spares.slots.has_spare

    def _borrow(self, guest: CellGuest | None) -> bool:
        if guest:
            self._borrowed.append(guest)
            self._idle.append(RecoveryRunner(guest, self._session.recovery.timeout))
        return guest is not None
