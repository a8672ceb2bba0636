"""python -m benchmark.survey FOLDER [NAME...]: run what FOLDER lacks of the survey, and print its table."""

import sys
from pathlib import Path

import click

from benchmark.survey import programs, resumable, table
from testbed.report.fixes import Fixes
from testbed.results import to_toml_text

PROGRAMS = programs.load()


def entry_of(name: str, folder: Path) -> table.Entry:
    """Runs the plan and `testbed fix`, unless their results are there already."""
    run_folder, fix_file = folder / name, folder / f"{name}.fix.json"
    run = resumable.result_of(f"survey/{name}", run_folder)
    if not (cell := programs.cell_to_fix(run)):
        return table.Entry(name, PROGRAMS[name], run, None)
    if not fix_file.exists():
        click.echo(f"fixing survey/{name}", err=True)
        only = (f"--only={axis}={to_toml_text(value)}" for axis, value in cell.params.items())
        fix_file.write_bytes(resumable.testbed("fix", run_folder, "--json", *only))
    return table.Entry(name, PROGRAMS[name], run, Fixes.model_validate_json(fix_file.read_bytes()).cells[0])


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.argument("names", nargs=-1, type=click.Choice(list(PROGRAMS)), metavar="[NAME]...")
def main(folder: Path, names: tuple[str, ...]) -> None:
    """Run the named programs, or all, each into a run folder in FOLDER. Exits 1 if a plan misses a target."""
    folder.mkdir(parents=True, exist_ok=True)
    entries = [entry_of(name, folder) for name in names or PROGRAMS]
    click.echo("\n".join(table.lines(entries)))
    misses = [f"survey/{entry.name} {miss}" for entry in entries for miss in entry.misses()]
    sys.exit("\n".join(misses) or 0)


main()
