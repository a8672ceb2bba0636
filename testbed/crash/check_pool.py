"""Checking a stream of states with however many guests there are jobs for.

Results come back in the stream's order, and spare guests only work ahead. So one job and many learn the same
things in the same order, and find the same violations.
"""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

from testbed.crash.session import Study
from testbed.search.explorer import Explorer, Probe
from testbed.workload.recovery import Checker

T = TypeVar("T")

_LOOKAHEAD = 32  # fixed, since it decides what the stream knows when it offers a state
_CHECKS_BEFORE_HELP = 8  # a small cell is done before another guest would be warm


@dataclass
class _Turn(Generic[T]):
    probe: Probe
    identity: tuple[int, int]
    result: Future[T] | None = None


class Crew:
    def __init__(self, study: Study) -> None:
        self._study = study
        self._idle = [study.checker]
        self._helpers = ExitStack()
        self._busy: dict[Future[Any], Checker] = {}
        self._threads = ThreadPoolExecutor(_LOOKAHEAD, "check")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._helpers:
            self._threads.shutdown()

    def results(
        self,
        explorer: Explorer,
        probes: Iterator[Probe],
        wanted: Callable[[Probe], bool],
        check: Callable[[Checker, Probe], T],
    ) -> Iterator[tuple[Probe, T]]:
        """Each probe that is still wanted when its turn comes, with its result."""
        turns: deque[_Turn[T]] = deque()
        while True:
            while len(turns) < _LOOKAHEAD and (probe := next(probes, None)):
                self._study.cancellation.check()
                if wanted(probe):
                    turns.append(_Turn(probe, explorer.identity(probe)))
            if not turns:
                return
            if wanted(turns[0].probe):
                while not (result := turns[0].result) or not result.done():
                    self._dispatch(turns, wanted, check)
                    wait(self._busy, return_when=FIRST_COMPLETED)
                yield turns[0].probe, result.result()
            turns.popleft()

    def _dispatch(
        self, turns: deque[_Turn[T]], wanted: Callable[[Probe], bool], check: Callable[[Checker, Probe], T]
    ) -> None:
        self._idle += [self._busy.pop(future) for future in list(self._busy) if future.done()]
        earlier = set()
        for turn in turns:
            if not self._idle and not self._may_recruit():
                return
            if not turn.result and turn.identity not in earlier and wanted(turn.probe):
                if not self._idle and not self._recruit():
                    return
                checker = self._idle.pop()
                turn.result = self._threads.submit(check, checker, turn.probe)
                self._busy[turn.result] = checker
                self._study.coverage.checks += 1
            earlier.add(turn.identity)

    def _may_recruit(self) -> bool:
        return self._study.coverage.checks >= _CHECKS_BEFORE_HELP and self._study.slots.has_spare

    def _recruit(self) -> bool:
        if not self._study.slots.take_spare():
            return False
        self._helpers.callback(self._study.slots.release)
        self._idle.append(self._helpers.enter_context(self._study.checker.another()))
        return True
