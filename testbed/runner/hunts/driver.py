"""A cell with many sequences: share them out until its kind has no more, and store what is found."""

import copy
import threading
import time
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait

from testbed.base.progress import Progress
from testbed.base.slots import Slots
from testbed.base.text import plural
from testbed.crash.stopping import Stopping
from testbed.errors import FailedElsewhere, HostError
from testbed.hunt.shares import Hunters, Share
from testbed.judge.evidence import EarlyStop, Evidence
from testbed.plan.cell import Cell
from testbed.results import CellResult
from testbed.runner.driver import Driver, Rejudged
from testbed.runner.executor import Executor
from testbed.runner.hunts.kind import HuntKind
from testbed.runner.hunts.registry import is_a_hunt, kind_of
from testbed.store.cell_folder import CellFolder
from testbed.store.folder import RunFolder
from testbed.store.hunt_schema import Hunt
from testbed.store.job import Job

_SAVE_SECONDS = 5
_POLL_SECONDS = 0.2


class HuntDriver(Driver):
    def takes(self, cell: Cell) -> bool:
        return is_a_hunt(cell)

    def run(self, job: Job, run: RunFolder, slots: Slots, executor: Executor) -> CellResult:
        """It goes on from what the cell's folder holds."""
        folder, hunters, kind = run.cell(job.cell.name), executor.hunters(job, run, slots), kind_of(job)
        try:
            hunt = folder.resume_hunt(job)
            stop = None
            try:
                _in_threads(_Sharing(kind, hunt, folder, executor.progress, hunters.share_size), hunters)
            except Exception as error:
                stop = EarlyStop.of(error)
                hunt.stopped = stop.reason
                hunt.problem = str(stop.problem)
            outcome, reproducers = kind.result_of(hunt, folder)
            folder.finish_hunt(hunt, reproducers, outcome, bool(stop and stop.is_resumable))
        except OSError as error:
            # Other cells are cleared and run again. Here that would throw away all that has been found.
            raise HostError(
                f"cannot write to {folder.path}: {error.strerror}. Put that right, and go on with --resume."
            ) from None
        return outcome

    def rejudge(self, cell: Cell, folder: CellFolder) -> Rejudged:
        hunt, kind = folder.hunt(), kind_of(Job(cell, ()))
        return Rejudged(kind.result_of(hunt, folder)[0], Evidence(cell.crash.method), kind.states(hunt))


def _in_threads(sharing: "_Sharing", hunters: Hunters) -> None:
    slots = hunters.slots

    def work() -> None:
        with hunters.open(called_off := sharing.new_searcher()) as search:
            while share := sharing.take(called_off):
                found, evidence = Hunt(), sharing.folder.new_share()
                try:
                    search(share, found, evidence)
                except FailedElsewhere:
                    if not called_off.is_set():
                        raise
                finally:
                    sharing.give_back(share, found, evidence, called_off)

    with ThreadPoolExecutor(1024, "hunt") as threads:
        working: list[Future[None]] = [threads.submit(work)]
        try:
            while (state := wait(working, _POLL_SECONDS, FIRST_EXCEPTION)).not_done and not any(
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
        self, kind: HuntKind, hunt: Hunt, folder: CellFolder, progress: Progress, share_size: int
    ) -> None:
        self.folder = folder
        self.is_stopped = False
        self._kind = kind
        self._hunt = hunt
        self._progress = progress
        self._stopping = Stopping(seconds_if_failed=kind.job.seconds_if_failed)
        self._size = share_size
        self._saved_at = time.monotonic()
        self._started = self._saved_at - hunt.seconds
        self._taken: list[range] = []
        self._searchers: list[threading.Event] = []
        self._changed = threading.Condition()

    @property
    def wants_help(self) -> bool:
        """Each searcher is busy, and there is a further share."""
        with self._changed:
            return len(self._taken) >= len(self._searchers) > 0 and self._next_numbers() is not None

    def new_searcher(self) -> threading.Event:
        """It is set once that searcher's work is no longer wanted."""
        with self._changed:
            self._searchers.append(threading.Event())
            return self._searchers[-1]

    def take(self, called_off: threading.Event) -> Share | None:
        """It waits while a share that another has taken may lead to a further one."""
        with self._changed:
            while not self.is_stopped and not called_off.is_set():
                if (numbers := self._next_numbers()) is not None:
                    self._stopping.check()
                    self._taken.append(numbers)
                    return Share(numbers, copy.deepcopy(self._hunt), *self._kind.left(self._hunt))
                if not self._taken:
                    break
                self._changed.wait(_POLL_SECONDS)
            return None

    def give_back(self, share: Share, found: Hunt, evidence: CellFolder, own: threading.Event) -> None:
        with self._changed:
            hunt, now, ending = self._hunt, time.monotonic(), found.operations.ending
            self._taken.remove(share.numbers)
            if ending and evidence.path.exists():
                ending.folder = evidence.path.name
            had_failed = hunt.operations.ending and hunt.operations.ending.has_failed
            self._kind.merge(hunt, found)
            hunt.seconds = now - self._started
            self._show_progress()
            if ending and ending.has_failed and not had_failed:
                for other in (one for one in self._searchers if one is not own):
                    other.set()
            if found.findings and self._stopping.is_limited:
                self._stopping.confirmed(self._kind.result_of(hunt, self.folder)[0].verdict == "fail")
            if found.findings or ending or now > self._saved_at + _SAVE_SECONDS:
                self._saved_at = now
                self.folder.save_hunt(hunt)
            self._changed.notify_all()

    def _next_numbers(self) -> range | None:
        self._hunt.seconds = time.monotonic() - self._started
        return self._kind.next_numbers(self._hunt, self._taken, self._size)

    def _show_progress(self) -> None:
        hunt = self._hunt
        counts = ((hunt.sequences, "sequence"), (hunt.checks, "check"), (len(hunt.findings), "finding"))
        doing = ", ".join(plural(*count) for count in counts)
        self._progress.working(self._kind.cell.name, doing, self._kind.seconds_left(hunt))
