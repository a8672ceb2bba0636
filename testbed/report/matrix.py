"""The matrix of cells, as every report lays it out."""

from dataclasses import dataclass

from testbed.report import wording
from testbed.results import CellResult, RunResult, label, to_toml_text


@dataclass(frozen=True)
class Grid:
    """A table of plain text."""

    title: str
    headings: list[str]
    rows: list[list[str]]


def axes(run: RunResult) -> list[str]:
    return list(dict.fromkeys(axis for cell in run.cells for axis in cell.params))


def constant(run: RunResult) -> list[str]:
    """The axes that tell no cell from another."""
    return [axis for axis in axes(run) if len({cell.params.get(axis) for cell in run.cells}) == 1]


def shared(run: RunResult, names: list[str]) -> str:
    return label({axis: run.cells[0].params[axis] for axis in names})


def values(cell: CellResult, names: list[str]) -> list[str]:
    return [to_toml_text(cell.params.get(axis, "")) for axis in names]


def has_schedules(run: RunResult) -> bool:
    return any(cell.schedules for cell in run.cells)


def has_restarts(run: RunResult) -> bool:
    return any(cell.restarts for cell in run.cells)


def grid(run: RunResult, names: list[str]) -> Grid:
    scheduled, restarted = has_schedules(run), has_restarts(run)
    rows = [
        [
            *values(c, names),
            wording.outcome(c),
            wording.classes(c),
            *[wording.schedules(c)] * scheduled,
            *[wording.restarts(c)] * restarted,
            wording.coverage(c),
            f"{c.coverage.checks:,}",
        ]
        for c in run.cells
    ]
    return Grid(
        "",
        [
            *names,
            "verdict",
            "records",
            *["schedules"] * scheduled,
            *["restarts"] * restarted,
            "states decided",
            "checks",
        ],
        rows,
    )
