"""What a run shows on the terminal while it goes."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Self, TextIO

from rich import progress as bars

from testbed.base.progress import Progress
from testbed.base.text import printable
from testbed.report import wording
from testbed.report.terminal.console import console_for
from testbed.results import CellResult

_LOG = logging.getLogger("testbed")
_LINE_SECONDS = 15


class _LogHandler(logging.Handler):
    def __init__(self, say: Callable[[str], None]) -> None:
        super().__init__()
        self._say = say

    def emit(self, record: logging.LogRecord) -> None:
        self._say(record.getMessage())


class TerminalProgress(Progress):
    """A progress bar on a terminal, and elsewhere a line for each cell. While entered, it prints the log too."""

    def __init__(self, stream: TextIO) -> None:
        self._handler = _LogHandler(self.say)
        self._console = console_for(stream)
        self._lock = threading.Lock()
        self._doing: dict[str, str] = {}
        self._next_line: dict[str, float] = {}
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
        return self

    def __exit__(self, *_: object) -> None:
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

    def working(self, cell: str, doing: str) -> None:
        with self._lock:
            self._doing[cell] = doing
            self._show()

    def counted(self, cell: str, counts: str) -> None:
        self.working(cell, counts)
        if not self._bar.live.is_started and time.monotonic() > self._next_line.get(cell, 0):
            self._next_line[cell] = time.monotonic() + _LINE_SECONDS
            self.say(f"{cell}: {counts}")

    def finished(self, result: CellResult) -> None:
        with self._lock:
            self._doing.pop(result.name, None)
            self._done += 1
            self._show()
            if not self._bar.live.is_started:
                self.say(
                    f"[{self._done}/{self._total}] {result.label}: {wording.outcome(result)}, {result.seconds} s"
                )

    def _show(self) -> None:
        doing = "; ".join(
            f"cell {name.split('-')[0].lstrip('0')}: {what}" for name, what in self._doing.items()
        )
        self._bar.update(self._task, completed=self._done, description=printable(doing))
