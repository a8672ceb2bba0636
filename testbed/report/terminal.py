"""The terminal: a progress bar (or plain lines) while a run goes, and a table when it ends."""

import textwrap
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Self, TextIO

from rich import box
from rich import progress as bars
from rich.console import Console
from rich.table import Table
from rich.text import Text

from testbed.progress import Progress
from testbed.report import actions, wording
from testbed.results import CellResult, RunResult, spelled
from testbed.text import plural, printable


def console_for(stream: TextIO) -> Console:
    """Users' text is never read as markup, and a log's lines are never folded."""
    return Console(
        file=stream, markup=False, emoji=False, highlight=False, width=None if stream.isatty() else 240
    )


class TerminalProgress(Progress):
    def __init__(self, stream: TextIO) -> None:
        super().__init__()
        self._console = console_for(stream)
        self._lock = threading.Lock()
        self._doing: dict[str, str] = {}
        self._done = self._total = 0
        columns = (bars.BarColumn(20), bars.MofNCompleteColumn(), bars.TimeElapsedColumn())
        described = bars.TextColumn("{task.description}", markup=False)
        self._bar = bars.Progress(
            *columns, described, console=self._console, transient=True, refresh_per_second=4
        )
        self._task = self._bar.add_task("", total=None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar.live.is_started:
            self._bar.stop()

    def say(self, message: str) -> None:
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


def print_run(run: RunResult, folder: Path, stream: TextIO) -> None:
    console = console_for(stream)
    console.print(_table(run))
    for grid in actions.grids(run):
        console.print(_grid(grid))
    for cell in run.cells:
        if lines := list(_details(cell)):
            console.print(Text(printable(cell.label), "bold"), soft_wrap=True)
            console.print(textwrap.indent(printable("\n".join(lines)), "  "), soft_wrap=True)
    console.print()
    colour = {"pass": "green", "fail": "red", "inconclusive": "yellow"}[run.verdict]
    console.print(Text(wording.summary(run), f"bold {colour}"), soft_wrap=True)
    console.print(printable(f"results: {folder}"), soft_wrap=True)


def _table(run: RunResult) -> Table:
    axes = list(run.cells[0].params) if run.cells else []
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=False)
    for heading in (*axes, "verdict", "records", "states decided", "checks"):
        table.add_column(Text(heading), overflow="fold", justify="right" if heading == "checks" else "left")
    for cell in run.cells:
        style = "yellow" if cell.verdict == "inconclusive" else "green" if cell.as_expected else "red"
        table.add_row(
            *(Text(printable(spelled(cell.params[axis]))) for axis in axes),
            Text(wording.outcome(cell), style),
            wording.classes(cell),
            wording.coverage(cell),
            f"{cell.coverage.checks:,}",
        )
    return table


def _grid(grid: actions.Grid) -> Table:
    table = Table(title=grid.title, title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in grid.headings:
        table.add_column(Text(printable(heading)), overflow="fold")
    for row in grid.rows:
        table.add_row(*(Text(printable(text)) for text in row))
    return table


def _details(cell: CellResult) -> Iterator[str]:
    if cell.reason:
        yield f"inconclusive: {cell.reason}"
    for kind in dict.fromkeys(violation.kind for violation in cell.violations):
        first, *rest = (violation for violation in cell.violations if violation.kind == kind)
        remarks = [f"and {plural(len(rest) + first.other_keys, 'more key')}"] if rest else []
        remarks += [] if first.promised else ["not promised"]
        remarks += [] if first.confirmed else ["not confirmed"]
        yield f"{first.id} {kind}: {first.explanation}" + (f" ({'; '.join(remarks)})" if remarks else "")
        if first.state and first.state.scenario:
            yield f"  the destination: {first.state.scenario}"
        if first.detail and not cell.as_expected:
            yield textwrap.indent(first.detail, "  ")
    yield from cell.notes
