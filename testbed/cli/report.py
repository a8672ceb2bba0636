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
def command(run: Path, form: str | None) -> None:
    """Render a run, on standard output. RUN is a run folder, or a result file."""
    import importlib
    import sys

    from testbed.report.terminal import output
    from testbed.report.terminal import summary as terminal
    from testbed.store import folder as store

    result, folder = store.read_result(run), store.folder_of(run)
    if form is None:
        terminal.print_run(result, folder, sys.stdout)
    else:
        rendered = importlib.import_module(f"testbed.report.{_MODULES[form]}").render(result, folder)
        output.write(rendered.encode())
