"""`testbed fix`: find the syncs that a failing run lacks, and verify them."""

import sys
from pathlib import Path

import click

from testbed.cli import _common
from testbed.report.terminal import output


@click.command("fix")
@click.argument("run", type=click.Path(path_type=Path))
@click.option("--json", "as_json", is_flag=True, help="Print the answer as JSON, and in words on stderr.")
@click.option("--only", multiple=True, metavar="AXIS=VALUE", help="Fix only these cells. May be repeated.")
@click.option(
    "--jobs", type=click.IntRange(1, 1024), metavar="N", help="Guests at once. Default: by cores and memory."
)
@_common.native_option
def command(run: Path, as_json: bool, only: tuple[str, ...], jobs: int | None, native: bool) -> int:
    """Find the fewest syncs that make a run's failing cells pass.

    It changes neither the program nor RUN. Exit status: 0 if they were verified under every schedule and on posix,
    1 if no sync can help, 3 if it cannot tell.
    """
    from testbed.report.fixes import Fixes
    from testbed.results import json_of
    from testbed.runner.fix.search import fix_run

    with _common.showing_progress() as progress, _common.interruptible() as cancellation:
        fixes = Fixes.of(fix_run(run, only, jobs, cancellation, progress, native))
    output.say("\n".join(fixes.lines()), sys.stderr if as_json else sys.stdout)
    if as_json:
        output.write(json_of(fixes).encode())
    return fixes.exit_status
