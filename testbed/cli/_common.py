"""What several commands share."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click
from click.shell_completion import CompletionItem

from testbed.cli import INTERRUPTED

if TYPE_CHECKING:
    from testbed.base.cancellation import Cancellation
    from testbed.base.progress import Progress

native_option = click.option(
    "--native", is_flag=True, help="Run most recoveries on the host, in a sandbox. It is weaker than a guest."
)


def duration(_context: click.Context, _parameter: click.Parameter, value: str | None) -> float | None:
    if value is None:
        return None
    from testbed.plan.tables import values

    try:
        return values.duration(value)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def complete_plan(_context: click.Context, _parameter: click.Parameter, typed: str) -> list[CompletionItem]:
    from testbed.base import bundled

    names = [
        CompletionItem(name) for name in bundled.named(bundled.PLANS) if typed and name.startswith(typed)
    ]
    return names or [CompletionItem(typed, type="file")]


@contextmanager
def showing_progress() -> Iterator["Progress"]:
    """Show the log, and how far the cells have got, on stderr."""
    from testbed.report.terminal.progress import TerminalProgress

    with TerminalProgress(sys.stderr) as progress:
        yield progress


@contextmanager
def interruptible(deadline: float | None = None) -> Iterator["Cancellation"]:
    """A first Ctrl-C lets the work stop and write its results. A second ends it at once."""
    from testbed.base.cancellation import Cancellation

    cancellation = Cancellation(deadline)

    def interrupt(number: int, _frame: object) -> None:
        if cancellation.interrupted.is_set():
            os._exit(INTERRUPTED)
        cancellation.interrupted.set()

    before = {number: signal.signal(number, interrupt) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield cancellation
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
