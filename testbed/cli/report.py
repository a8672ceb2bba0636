"""`testbed report`: render a run."""

from pathlib import Path

import click

_MODULES = {"html": "html.page", "md": "export.markdown", "csv": "export.csv", "junit": "export.junit"}


@click.command("report")
@click.argument("run", type=click.Path(path_type=Path))
@click.option(
    "--format",
    "form",
    type=click.Choice(list(_MODULES)),
    help="Print it in this format. Default: the summary that the run ended with.",
)
@click.option(
    "--by", "axis", metavar="AXIS", help="Compare the cells, with one column for each value of this axis."
)
def command(run: Path, form: str | None, axis: str | None) -> None:
    """Render a run, on standard output. RUN is a run folder, or a result file."""
    if axis is not None and form == "junit":
        raise click.UsageError("JUnit has no columns. Leave out --by, or choose html, md or csv.")
    import importlib
    import sys

    from testbed.report import pivot
    from testbed.report.terminal import output
    from testbed.report.terminal import summary as terminal
    from testbed.store import folder as store

    result, folder = store.read_result(run), store.folder_of(run)
    tables = [] if axis is None else [pivot.by(result, axis)]
    if form:
        module = importlib.import_module(f"testbed.report.{_MODULES[form]}")
        output.write(module.render(result, folder, *tables).encode())
    elif tables:
        terminal.print_grid(tables[0].grid, sys.stdout)
    else:
        terminal.print_run(result, folder, sys.stdout)
