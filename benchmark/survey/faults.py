"""python -m benchmark.survey.faults FOLDER [NAME...]: the survey's programs under the other faults, as a table.

Each runs on ext4, in its safest setting. It goes on where it stopped if it is started again.
"""

import shutil
import tomllib
from pathlib import Path
from typing import Any

import click
import tomli_w

from benchmark.survey import programs, resumable
from testbed.faults.registry import SWEPT
from testbed.results import CellResult, RunResult, fails_cell
from testbed.store.cell_folder import BASELINE_TRACE

PROGRAMS = {name: one for name, one in programs.load().items() if one.on_errors}


def plan_of(name: str) -> dict[str, Any]:
    """The program's own plan, held to every record that it has saved."""
    plan = tomllib.loads((programs.FOLDER / name / "plan.toml").read_text("utf-8"))
    settings = plan["matrix"].get("setting", [])
    faults = [key for key, fault in SWEPT.items() if fault.strikes_run or "state" in plan["workload"]]
    return {
        **{table: plan[table] for table in ("guest", "workload", "disk") if table in plan},
        "matrix": {"setting": "safest" if "safest" in settings else "default"} if settings else {},
        "crash": {"faults": faults, "checks": 0},
    }


def result_of(name: str, folder: Path) -> RunResult:
    plan = folder / f"{name}.plan"
    shutil.copytree(programs.FOLDER / name, plan, dirs_exist_ok=True)
    (plan / "plan.toml").write_text(tomli_w.dumps(plan_of(name)), "utf-8")
    return resumable.result_of(plan, folder / name)


def row(name: str, run: RunResult) -> str:
    program, cells = PROGRAMS[name], {cell.params["fault"]: cell for cell in run.cells}
    said = program.on_errors or programs.OnErrors()
    promise = f"{said.promise} *({said.document})*" if said.document else said.promise
    outcomes = (_outcome(cells[fault], fault in said.covers) if fault in cells else "" for fault in SWEPT)
    return f"| {' | '.join([program.title, promise, *outcomes])} |"


def _outcome(cell: CellResult, is_promised: bool) -> str:
    if cell.verdict == "pass":
        return "safe"
    if cell.verdict == "inconclusive":
        return "no place" if cell.sweep and cell.sweep.left_out and not cell.sweep.groups else "inconclusive"
    struck = (one for one in cell.violations if fails_cell(one) and one.trace != BASELINE_TRACE)
    causes = dict.fromkeys(one.cause or "undecided" for one in struck)
    words = (f"**`{cause}`**" if is_promised and cause != "filesystem" else f"`{cause}`" for cause in causes)
    return ", ".join(words) or "as with no error"


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.argument("names", nargs=-1, type=click.Choice(list(PROGRAMS)), metavar="[NAME]...")
def main(folder: Path, names: tuple[str, ...]) -> None:
    """Run the named programs, or all, each into a run folder in FOLDER."""
    folder.mkdir(parents=True, exist_ok=True)
    click.echo(f"| Program | Promise | {' | '.join(SWEPT)} |\n|{' --- |' * (2 + len(SWEPT))}")
    for name in names or PROGRAMS:
        click.echo(row(name, result_of(name, folder)))


if __name__ == "__main__":
    main()
