"""What a run shows on the terminal while it goes."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Self, TextIO

from rich import progress as bars

from testbed.base.progress import Progress
from testbed.base.text import duration, printable
from testbed.report import wording
from testbed.report.terminal.console import console_for
from testbed.results import CellResult

_LOG = logging.getLogger("testbed")
_LINE_SECONDS = 30


class _LogHandler(logging.Handler):
    def __init__(self, say: Callable[[str], None]) -> None:
        super().__init__()
        self._say = say

    def emit(self, record: logging.LogRecord) -> None:
        self._say(record.getMessage())


class TerminalProgress(Progress):
    """A progress bar on a terminal, and elsewhere a line for each cell twice a minute. It prints the log too."""

    def __init__(self, stream: TextIO) -> None:
        self._handler = _LogHandler(self.say)
        self._console = console_for(stream)
        self._lock = threading.Lock()
        self._doing: dict[str, str] = {}
        self._ends: dict[str, float] = {}  # when each cell is expected to end
        self._has_ended = threading.Event()
        self._ticker = threading.Thread(target=self._tick, daemon=True)
        self._done = self._total = 0
        columns = (bars.BarColumn(20), bars.MofNCompleteColumn(), bars.TimeElapsedColumn())
        described = bars.TextColumn("{task.description}", markup=False)
        self._bar = bars.Progress(
            *columns, described, console=self._console, transient=True, refresh_per_second=4
        )
        self._task = self._bar.add_task("", total=None)

    def __enter__(self) -> Self:
        _LOG.setLevel(logging.INFO)
        _LOG.addHandler(self._handler)
        self._ticker.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._has_ended.set()
        self._ticker.join()
        _LOG.removeHandler(self._handler)
        if self._bar.live.is_started:
            self._bar.stop()

    def say(self, message: str) -> None:
        with suppress(BrokenPipeError):  # the run goes on, and its folder will have the result
            self._console.print(printable(message), soft_wrap=True)

    def planned(self, cells: int) -> None:
        self._total = cells
        self._bar.update(self._task, total=cells)
        if self._console.file.isatty():
            self._bar.start()

    def working(self, cell: str, doing: str, seconds_left: float | None = None) -> None:
        with self._lock:
            self._doing[cell] = doing
            if seconds_left is not None:
                self._ends[cell] = time.monotonic() + seconds_left
            self._show()

    def idle(self, cell: str) -> None:
        with self._lock:
            self._doing.pop(cell, None)
            self._ends.pop(cell, None)

    def finished(self, result: CellResult) -> None:
        self.idle(result.name)
        with self._lock:
            self._done += 1
            self._show()
            if not self._bar.live.is_started:
                self.say(
                    f"[{self._done}/{self._total}] {result.label}: {wording.outcome(result)}, {result.seconds} s"
                )

    def _tick(self) -> None:
        while not self._has_ended.wait(_LINE_SECONDS):
            with self._lock:
                for cell in self._doing if not self._bar.live.is_started else ():
                    self.say(f"{cell}: {self._status(cell)}")

    def _status(self, cell: str) -> str:
        if cell not in self._ends:
            return self._doing[cell]
        left = self._ends[cell] - time.monotonic()
        return f"{self._doing[cell]}; " + (
            f"about {duration(left)} left" if left > 0 else "past its estimate"
        )

    def _show(self) -> None:
        doing = "; ".join(
            f"cell {name.split('-')[0].lstrip('0')}: {self._status(name)}" for name in self._doing
        )
        self._bar.update(self._task, completed=self._done, description=printable(doing))
