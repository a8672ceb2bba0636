"""`testbed trace`: show, import and export traces."""

import sys
from pathlib import Path

import click

from testbed.base.text import plural
from testbed.report.terminal.output import say

_PATH = click.Path(path_type=Path)
_OUT = click.option("--out", required=True, type=_PATH, metavar="DIR", help="A folder: new or empty.")


@click.group("trace")
def command() -> None:
    """Read a trace, or exchange it with dm-log-writes tools.

    TRACE is a trace file, a cell's folder, the folder of a run with one cell, or what `import` made.
    """


@command.command()
@click.argument("trace", type=_PATH)
def show(trace: Path) -> None:
    """Print each write, flush and mark, in order."""
    from testbed.disk import exchange
    from testbed.trace import listing
    from testbed.trace.format import Trace

    for line in listing.lines(Trace(exchange.find(trace))):
        say(line)


@command.command()
@click.argument("trace", type=_PATH)
@_OUT
@click.option("--disk", metavar="NAME", help="Which one, if the trace has several.")
def export(trace: Path, out: Path, disk: str | None) -> None:
    """Write a dm-log-writes log, and its base disk as a raw image."""
    from testbed.disk import exchange

    entries, shortened = exchange.export(exchange.find(trace), out, disk)
    say(f"{out / exchange.LOG}: {entries:,} entries, to replay on {out / exchange.IMAGE}")
    if shortened:
        say(f"{plural(shortened, 'mark')} did not fit in a sector of the log: shortened", sys.stderr)


@command.command("import")
@click.argument("log", type=_PATH)
@click.option("--base", required=True, type=_PATH, metavar="IMAGE", help="The disk before the log: raw.")
@_OUT
@click.option("--start-mark", metavar="NAME", help="Put all that comes before this mark into the base.")
@click.option(
    "--sector",
    type=click.Choice([512, 4096]),
    default=4096,
    show_default=True,
    help="The unit that never tears.",
)
def import_(log: Path, base: Path, out: Path, start_mark: str | None, sector: int) -> None:
    """Make a trace from a dm-log-writes or blklogwrites log."""
    from testbed.disk import exchange
    from testbed.trace import log_doubts

    events, notes = exchange.import_log(log, base, out, sector, start_mark)
    say(f"{out / exchange.TRACE}: {plural(events, 'event')}")
    for sentence in log_doubts.sentences(note.data for note in notes):
        say(sentence, sys.stderr)
