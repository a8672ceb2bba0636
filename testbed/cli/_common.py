"""What several commands share."""

import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click
from click.shell_completion import CompletionItem

from testbed.cli import INTERRUPTED

if TYPE_CHECKING:
    from testbed.progress import Progress


def duration(_context: click.Context, _parameter: click.Parameter, value: str | None) -> float | None:
    if value is None:
        return None
    from testbed.plan import values

    try:
        return values.duration(value)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def complete_plan(_context: click.Context, _parameter: click.Parameter, typed: str) -> list[CompletionItem]:
    from testbed import bundled

    names = [
        CompletionItem(name) for name in bundled.named(bundled.PLANS) if typed and name.startswith(typed)
    ]
    return names or [CompletionItem(typed, type="file")]


@contextmanager
def watched(deadline: float | None = None) -> Iterator["Progress"]:
    """Progress on stderr. A first Ctrl-C lets the work stop and write its results; a second ends it at once."""
    from testbed.report.terminal import TerminalProgress

    def interrupt(number: int, _frame: object) -> None:
        if progress.interrupted.is_set():
            os._exit(INTERRUPTED)
        progress.interrupted.set()

    with TerminalProgress(sys.stderr) as progress:
        progress.deadline = None if deadline is None else time.monotonic() + deadline
        before = {number: signal.signal(number, interrupt) for number in (signal.SIGINT, signal.SIGTERM)}
        try:
            yield progress
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
