"""python -m benchmark.first_seen FOLDER PLAN...: run each plan, and say how soon each of its bugs showed.

The plan `corpus` stands for each program of tests/support/corpus, with no budget. It exits 1 if a verdict is not as
expected, or if a way to fail showed only beyond the basic states.
"""

import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from unittest import mock

import click

from benchmark.rig import Row
from testbed import cli
from testbed.check.check import Checked
from testbed.crash.exploration import Exploration
from testbed.results import CellResult, fails_cell
from testbed.search.explorer import Probe
from testbed.store import folder as store


@dataclass(frozen=True)
class _Seen:
    checks: int  # of the cell's exploration, under all its schedules
    is_basic: bool


def rows(plan: str, out: Path) -> Iterator[Row]:
    seen: dict[tuple[str, str], _Seen] = {}  # by cell and kind
    checks, learn = Counter[str](), Exploration._learn

    def watching(self: Exploration, probe: Probe, checked: Checked) -> None:
        learn(self, probe, checked)
        session, states = self._session, self.states
        checks[session.cell.name] += checked.has_mounted
        cuts = states.explorer.cuts_decided_by(probe, None if checked.is_erratic else checked.reads)
        for kind in session.oracle.broken_kinds(states.execution.trace, checked.observation, cuts):
            new = _Seen(checks[session.cell.name], is_basic=not states.execution.basic_decided)
            old = seen.setdefault((session.cell.name, kind), new)
            seen[session.cell.name, kind] = new if new.is_basic and not old.is_basic else old

    words = ["testbed", "run", plan, "--out", str(out), "--jobs", "1"]
    with (
        mock.patch.object(Exploration, "_learn", watching),
        mock.patch("sys.argv", words),
        redirect_stdout(sys.stderr),
        suppress(SystemExit),
    ):
        cli.main()
    for cell in store.read_result(out).cells:
        if not cell.as_expected:
            yield Row(
                f"{out.name} {cell.label}",
                f"{cell.verdict}: {cell.kinds or cell.reason}",
                "as expected",
                False,
            )
        for kind in cell.kinds if not cell.trials else ():
            first = seen[cell.name, kind]
            measured = f"after {first.checks} checks; lost changes: {_lost_changes(cell, kind)}"
            yield Row(f"{out.name} {cell.label}: {kind}", measured, "in the basic states", first.is_basic)


def _lost_changes(cell: CellResult, kind: str) -> str:
    """Those that the experiments show to be needed. A crash between two calls loses none."""
    explained = [one for one in cell.violations if fails_cell(one) and one.kind == kind and one.steps]
    counts = (sum(step.remark in ("lost", "partly lost") for step in one.steps) for one in explained)
    return str(min(counts, default="not known"))


def _corpus(scratch: Path) -> Iterator[Path]:
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    planted = import_module("support.planted")
    for name, program in planted.PROGRAMS.items():
        (folder := scratch / name).mkdir()
        text = planted.plan_for([program], folder, {"checks": 0})
        (plan := folder / f"{name}.toml").write_text(f'expect.verdict = "fail"\n{text}', "utf-8")
        yield plan


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.argument("plans", nargs=-1, required=True)
def main(folder: Path, plans: tuple[str, ...]) -> None:
    """Each plan gets a run folder and a file of rows in FOLDER. One that has that file is not run again."""
    folder.mkdir(parents=True, exist_ok=True)
    missed = False
    with tempfile.TemporaryDirectory() as scratch:
        for plan in (
            str(one) for name in plans for one in (_corpus(Path(scratch)) if name == "corpus" else [name])
        ):
            name = Path(plan).parent.name if Path(plan).stem == "plan" else Path(plan).stem
            if not (saved := folder / f"{name}.md").exists():
                saved.write_text("".join(f"{row}\n" for row in rows(plan, folder / name)), "utf-8")
            click.echo(table := saved.read_text("utf-8"), nl=False)
            missed |= "| no |" in table
    sys.exit(missed)


if __name__ == "__main__":
    main()
