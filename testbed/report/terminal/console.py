"""The rich console on which tables and the progress bar are drawn."""

import os
from typing import TextIO, cast

from rich.console import Console

from testbed.report.terminal import output


class _Console(Console):
    def on_broken_pipe(self) -> None:
        output.give_up(cast(TextIO, self.file))


def console_for(stream: TextIO) -> Console:
    """Users' text is never read as markup, and a log's lines are not folded unless COLUMNS asks for it."""
    width = None if stream.isatty() or "COLUMNS" in os.environ else 240
    return _Console(file=output.lenient(stream), markup=False, emoji=False, highlight=False, width=width)
