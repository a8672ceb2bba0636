"""A cell with a generated workload: share out its sequences until the budget ends, and store what is found."""

import copy
import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager

from testbed.base import spans
from testbed.base.cancellation import Cancellation
from testbed.base.progress import Progress
from testbed.base.slots import Slots
from testbed.base.text import plural
from testbed.errors import HostError, is_transient, reason_for
from testbed.hunt import findings, result
from testbed.hunt.hunter import Share, hunter_for
from testbed.plan.cell import Cell
from testbed.results import CellResult
from testbed.store.cell_folder import CellFolder
from testbed.store.hunt_schema import Hunt
from testbed.store.job import Job

Search = Callable[[Share, Hunt], None]  # it fills in the second

_SAVE_SECONDS = 5
_NUMBERS_FOR_A_SEQUENCE = {"random": 1, "exhaustive": 12}  # few numbers of the second stand for a valid one


def run_here(
    job: Job, folder: CellFolder, slots: Slots, cancellation: Cancellation, progress: Progress
) -> CellResult:
    @contextmanager
    def searching() -> Iterator[Search]:
        with hunter_for(job.cell, folder.log_path, cancellation) as hunter:
            yield hunter.search

    return run_hunt(job, folder, slots, progress, searching, share_size=4)


def run_hunt(
    job: Job,
    folder: CellFolder,
    slots: Slots,
    progress: Progress,
    searching: Callable[[], AbstractContextManager[Search]],
    share_size: int,
) -> CellResult:
    """Each spare slot adds a thread with a search of its own. It goes on from what the folder holds."""
    try:
        hunt, is_unfinished = folder.resume_hunt(job), False
        sharing = _Sharing(job.cell, hunt, folder, progress, share_size)
        try:
            _in_threads(sharing, slots, searching)
        except Exception as error:
            hunt.problem, is_unfinished = reason_for(error), is_transient(error)
        outcome, reproducers = result.result_of(job.cell, hunt)
        folder.finish_hunt(hunt, reproducers, outcome, is_unfinished)
    except OSError as error:
        # Other cells are cleared and run again. Here that would throw away all that has been found.
        raise HostError(
            f"cannot write to {folder.path}: {error.strerror}. Put that right, and go on with --resume."
        ) from None
    return outcome


def _in_threads(
    sharing: "_Sharing", slots: Slots, searching: Callable[[], AbstractContextManager[Search]]
) -> None:
    def work() -> None:
        with searching() as search:
            while share := sharing.take():
                found = Hunt()
                try:
                    search(share, found)
                finally:
                    sharing.give_back(share, found)

    with ThreadPoolExecutor(1024, "hunt") as threads:
        working: list[Future[None]] = [threads.submit(work)]
        try:
            while (state := wait(working, 0.2, FIRST_EXCEPTION)).not_done and not any(
                f.exception() for f in state.done
            ):
                if sharing.wants_help and slots.take_spare():
                    working.append(threads.submit(work))
                    working[-1].add_done_callback(lambda _: slots.release())
        finally:
            sharing.is_stopped = True
    for future in working:
        future.result()


class _Sharing:
    """The one account of a hunt. Any thread may take a share, and must give it back."""

    def __init__(
        self, cell: Cell, hunt: Hunt, folder: CellFolder, progress: Progress, share_size: int
    ) -> None:
        self._cell, self._hunt, self._folder, self._progress = cell, hunt, folder, progress
        self._size = share_size * _NUMBERS_FOR_A_SEQUENCE[str(cell.workload.generate)]
        self._saved_at = time.monotonic()
        self._started = self._saved_at - hunt.seconds
        self._taken: list[range] = []
        self._lock = threading.Lock()
        self.is_stopped = False

    @property
    def wants_help(self) -> bool:
        """Not before the first share has shown which calls the filesystem supports."""
        return bool(self._hunt.context) and min(self._left()) > 0

    def take(self) -> Share | None:
        with self._lock:
            seconds, checks = self._left()
            if self.is_stopped or min(seconds, checks) <= 0:
                return None
            used = spans.union([*self._hunt.done, *((one[0], one[-1]) for one in self._taken)])
            first, last = spans.subtract([(0, spans.NEVER)], used)[0]
            self._taken.append(
                numbers := range(first, min(last + 1, first + (self._size if self._hunt.context else 1)))
            )
            return Share(numbers, copy.copy(self._hunt), seconds, checks)

    def give_back(self, share: Share, found: Hunt) -> None:
        with self._lock:
            hunt, now = self._hunt, time.monotonic()
            self._taken.remove(share.numbers)
            findings.merge(hunt, found, self._cell)
            hunt.seconds = now - self._started
            counts = ((hunt.sequences, "sequence"), (hunt.checks, "check"), (len(hunt.findings), "finding"))
            self._progress.counted(self._cell.name, ", ".join(plural(*count) for count in counts))
            if found.findings or now > self._saved_at + _SAVE_SECONDS:
                self._saved_at = now
                self._folder.save_hunt(hunt)

    def _left(self) -> tuple[float, float]:
        """Of the budget, in seconds and in checks."""
        crash = self._cell.crash
        seconds = (
            math.inf
            if crash.budget_seconds is None
            else crash.budget_seconds + self._started - time.monotonic()
        )
        return seconds, math.inf if crash.checks is None else crash.checks - findings.spent(self._hunt)
