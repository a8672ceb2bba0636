"""A cell with a generated workload: share out its sequences until the budget ends, and store what is found."""

import copy
import math
import threading
import time
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait

from testbed.base import spans
from testbed.base.progress import Progress
from testbed.base.slots import Slots
from testbed.base.text import plural
from testbed.crash.stopping import Stopping
from testbed.errors import HostError
from testbed.hunt import findings, result
from testbed.hunt.hunter import Hunters, Share
from testbed.judge.evidence import EarlyStop, Evidence
from testbed.plan.cell import Cell
from testbed.results import CellResult
from testbed.runner.driver import Driver, Rejudged
from testbed.runner.executor import Executor
from testbed.store.cell_folder import CellFolder
from testbed.store.folder import RunFolder
from testbed.store.hunt_schema import Hunt
from testbed.store.job import Job

_SAVE_SECONDS = 5
_NUMBERS_FOR_A_SEQUENCE = {"random": 1, "exhaustive": 12}  # few numbers of the second stand for a valid one


class HuntDriver(Driver):
    def takes(self, cell: Cell) -> bool:
        return bool(cell.workload.generate)

    def run(self, job: Job, run: RunFolder, slots: Slots, executor: Executor) -> CellResult:
        """It goes on from what the cell's folder holds."""
        folder, hunters = run.cell(job.cell.name), executor.hunters(job, run, slots)
        try:
            hunt = folder.resume_hunt(job)
            stop = None
            try:
                _in_threads(_Sharing(job, hunt, folder, executor.progress, hunters.share_size), hunters)
            except Exception as error:
                stop = EarlyStop.of(error)
                hunt.stopped = stop.reason
                hunt.problem = str(stop.problem)
            outcome, reproducers = result.result_of(job.cell, hunt)
            folder.finish_hunt(hunt, reproducers, outcome, bool(stop and stop.is_resumable))
        except OSError as error:
            # Other cells are cleared and run again. Here that would throw away all that has been found.
            raise HostError(
                f"cannot write to {folder.path}: {error.strerror}. Put that right, and go on with --resume."
            ) from None
        return outcome

    def rejudge(self, cell: Cell, folder: CellFolder) -> Rejudged:
        hunt = folder.hunt()
        return Rejudged(result.result_of(cell, hunt)[0], Evidence(cell.crash.method), hunt.checks)


def _in_threads(sharing: "_Sharing", hunters: Hunters) -> None:
    slots = hunters.slots

    def work() -> None:
        with hunters.open() as search:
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

    def __init__(self, job: Job, hunt: Hunt, folder: CellFolder, progress: Progress, share_size: int) -> None:
        cell = self._cell = job.cell
        self._hunt = hunt
        self._folder = folder
        self._progress = progress
        self._stopping = Stopping(seconds_if_failed=job.seconds_if_failed)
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
            self._stopping.check()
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
            seconds, checks = self._left()
            seconds = min(seconds, checks * hunt.seconds / hunt.checks if hunt.checks else math.inf)
            doing = ", ".join(plural(*count) for count in counts)
            self._progress.working(self._cell.name, doing, seconds if seconds < math.inf else None)
            if found.findings and self._stopping.is_limited:
                self._stopping.confirmed(result.result_of(self._cell, hunt)[0].verdict == "fail")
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
