"""`testbed run`: run a plan, or resume a run."""

import math
import sys
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import click

from testbed.cli import INTERRUPTED, _common
from testbed.report.terminal import output


@click.command("run")
@click.argument("plan", required=False, shell_complete=_common.complete_plan)
@click.option("--out", type=click.Path(path_type=Path), metavar="DIR", help="The run folder: new or empty.")
@click.option("--json", "as_json", is_flag=True, help="Print result.json, and the table on stderr.")
@click.option(
    "--jobs", type=click.IntRange(1, 1024), metavar="N", help="Guests at once. Default: by cores and memory."
)
@click.option("--only", multiple=True, metavar="AXIS=VALUE", help="Run only these cells. May be repeated.")
@click.option(
    "--deadline", callback=_common.duration, metavar="TIME", help="Stop after this long, such as 8m."
)
@click.option(
    "--resume",
    type=click.Path(path_type=Path),
    metavar="RUN",
    help="Go on with this run, in place of a PLAN.",
)
@click.option("--cluster", metavar="ADDRESS", help="Run the cells on the workers of this Dask scheduler.")
@click.option("--fail-fast", is_flag=True, help="End the run at its first confirmed and explained failure.")
@_common.native_option
@click.option("--dry-run", is_flag=True, help="List the cells and what each would do, and start no guest.")
def command(
    plan: str | None,
    out: Path | None,
    as_json: bool,
    jobs: int | None,
    only: tuple[str, ...],
    deadline: float | None,
    resume: Path | None,
    cluster: str | None,
    fail_fast: bool,
    native: bool,
    dry_run: bool,
) -> int:
    """Run a plan: a TOML file, or a bundled plan's name."""
    from testbed.report.terminal import summary as terminal
    from testbed.results import EXIT_STATUS
    from testbed.runner import plans
    from testbed.runner.cluster import connect
    from testbed.runner.run import resume_run, run_plan

    if resume and (plan or out or only):
        raise click.UsageError(
            "--resume goes on with the run's own cells, in its own folder. Give no PLAN, --out or --only."
        )
    if dry_run:
        if plan is None:
            raise click.UsageError("--dry-run lists the cells of a plan. Give a PLAN, and no --resume.")
        return _preview(plan, only, as_json)
    if resume:
        start = partial(resume_run, resume)
    elif plan is not None:
        start = partial(run_plan, plans.load(plan, only), out=out)
    else:
        raise click.UsageError("Missing argument 'PLAN'. Give a plan, or --resume RUN.")
    with (
        _common.showing_progress() as progress,
        _common.interruptible(deadline) as cancellation,
        nullcontext() if cluster is None else connect(cluster, cancellation, progress) as executor,
    ):
        seconds = 0 if fail_fast else math.inf
        result, folder = start(
            progress,
            cancellation,
            job_count=jobs,
            executor=executor,
            seconds_if_failed=seconds,
            native=native,
        )
    terminal.print_run(result, folder.path, sys.stderr if as_json else sys.stdout)
    if as_json:
        output.write(result.as_json().encode())
    return INTERRUPTED if cancellation.interrupted.is_set() else EXIT_STATUS[result.verdict]


def _preview(plan: str, only: tuple[str, ...], as_json: bool) -> int:
    from testbed.report.preview import Preview
    from testbed.report.terminal import summary as terminal
    from testbed.results import json_of
    from testbed.runner import plans

    preview = Preview.of(plans.load(plan, only).cells)
    terminal.print_preview(preview, sys.stderr if as_json else sys.stdout)
    if as_json:
        output.write(json_of(preview).encode())
    return 0
