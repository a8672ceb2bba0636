"""The tables that follow the matrix, as plain text that any kind of report can lay out."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import get_args

from testbed.crash.registry import METHODS
from testbed.judge.wording import restart
from testbed.report import wording
from testbed.report.matrix import Grid
from testbed.results import CLASSES, CellResult, FileOutcome, RunResult, Value, label

_USUAL_OUTCOMES = ("unaffected", "refused", "silently lost", "silently wrong")
_FILES_OF_A_CELL = 20


def grids(run: RunResult) -> list[Grid]:
    """Those of the tables that have anything to say about this run."""
    return [
        grid for make in (evidence_labels, outcomes, tallies, damaged_files) if (grid := make(run.cells)).rows
    ]


def evidence_labels(cells: Sequence[CellResult]) -> Grid:
    """The durability classes under each evidence label, for each cell whose marks carry `--evidence`."""
    names = list(dict.fromkeys(r.evidence for cell in cells for r in cell.records if r.evidence))
    rows = []
    for name, cell in _named(cells):
        counts = Counter((record.evidence, record.durability) for record in cell.records if record.evidence)
        if counts:
            found = (", ".join(f"{counts[e, c]:,} {c}" for c in CLASSES if counts[e, c]) for e in names)
            rows.append([name, *found])
    return Grid("Durability by evidence label", ["cell", *names], rows)


def schedules(cell: CellResult) -> Grid:
    """What became of each of one cell's schedules."""
    rows = []
    for one in cell.schedules:
        covered = one.coverage
        counts = (
            [wording.decided(covered), wording.count(covered.violating), f"{covered.checks:,}"]
            if covered
            else [""] * 3
        )
        rows.append([one.name, ": ".join(filter(None, (one.status.replace("-", " "), one.reason))), *counts])
    return Grid("", ["schedule", "status", "states decided", "violating", "checks"], rows)


def restarts(cell: CellResult) -> Grid:
    """What became of each continuation after a restart."""
    rows = [
        [
            restart(one.name, bool(cell.sweep)),
            ": ".join(filter(None, (one.status.replace("-", " "), one.reason))),
            f"{one.lives:,}",
        ]
        for one in cell.restarts
    ]
    return Grid("", ["after the restart", "status", "times tried"], rows)


def places(cell: CellResult) -> Grid:
    """Where one cell has tried its fault."""
    rows = [
        [
            one.what,
            one.source or "",
            *(f"{n:,}" for n in (one.places, one.tried, one.not_reached, one.violating)),
        ]
        for one in (cell.sweep.groups if cell.sweep else ())
    ]
    return Grid("", ["place", "line", "places", "tried", "not reached again", "violating"], rows)


def changing_places(cell: CellResult) -> Grid:
    """Where one cell's operations change the disk. The places that were not crashed come first."""
    found = sorted(cell.operations.places if cell.operations else (), key=lambda one: bool(one.crashed))
    rows = [
        [one.what, one.source or "", ", ".join(one.operations), f"{one.reached:,}", f"{one.crashed:,}"]
        for one in found
    ]
    return Grid("", ["place", "line", "operations", "steps that reach it", "steps crashed there"], rows)


def damaged_files(cells: Sequence[CellResult]) -> Grid:
    """What recovery made of the damage to each file. The files with silent damage come first."""
    seen = {name for cell in cells if cell.sweep for file in cell.sweep.files for name in file.outcomes}
    names = [name for name in get_args(FileOutcome) if name in seen or name in _USUAL_OUTCOMES]
    rows = []
    for name, cell in _named(cells):
        files = sorted(
            cell.sweep.files if cell.sweep else (),
            key=lambda file: (file.outcomes.keys() <= {"unaffected", "refused"}, file.path),
        )
        counts = [(file.path, Counter(file.outcomes)) for file in files[:_FILES_OF_A_CELL]]
        if rest := files[_FILES_OF_A_CELL:]:
            counts.append((f"{len(rest):,} more", sum((Counter(file.outcomes) for file in rest), Counter())))
        rows += [[name, path, *(f"{own[outcome]:,}" for outcome in names)] for path, own in counts]
    return Grid("Damage by file, in tries", ["cell", "file", *names], rows)


def outcomes(cells: Sequence[CellResult]) -> Grid:
    """What a gateway reported after each live crash."""
    rows = []
    for name, cell in _named(cells):
        if any(trial.outcomes for trial in cell.trials):
            lines = dict.fromkeys((t.struck, "\n".join(t.outcomes) or "no action") for t in cell.trials)
            rows += [["" if number else name, *line] for number, line in enumerate(lines)]
    return Grid("Outcomes that recovery reported", ["cell", "crashed", "outcome"], rows)


def tallies(cells: Sequence[CellResult]) -> Grid:
    """The crashes that broke a promise, where a plan crashes its workloads in more than one way."""
    title, ways = "Crashes that broke a promise, out of all tried", [_way(cell) for cell in cells]
    columns = list(dict.fromkeys(ways))
    if len(columns) < 2:
        return Grid(title, [], [])
    # These axes say how a cell crashes, and not what is crashed.
    crash_axes = {"method", *(key for method in METHODS.values() for key in method.traits.settings)}
    shown = _varying(cells) - crash_axes or {axis for cell in cells for axis in cell.params} - crash_axes
    rows: dict[str, dict[str, str]] = {}
    for cell, way in zip(cells, ways, strict=True):
        row = rows.setdefault(
            label({axis: value for axis, value in cell.params.items() if axis in shown}), {}
        )
        row[way] = f"{row[way]}; {_tally(cell)}" if way in row else _tally(cell)
    return Grid(
        title,
        ["cell", *columns],
        [[name, *(row.get(way, "") for way in columns)] for name, row in rows.items()],
    )


def _way(cell: CellResult) -> str:
    if not (method := METHODS.get(cell.context.method)):
        return cell.context.method
    return method.label(
        {axis: value for axis, value in cell.params.items() if axis in method.traits.settings}
    )


def _tally(cell: CellResult) -> str:
    """A count from a cell that could not be judged could be mistaken for a pass."""
    if cell.verdict == "inconclusive":
        return "inconclusive"
    unit = "trials" if cell.trials else "states"
    return f"{wording.count(cell.coverage.violating)} of {wording.count(cell.coverage.decided)} {unit}"


def _varying(cells: Sequence[CellResult]) -> set[str]:
    values: dict[str, set[Value]] = {}
    for cell in cells:
        for axis, value in cell.params.items():
            values.setdefault(axis, set()).add(value)
    return {axis for axis, seen in values.items() if len(seen) > 1}


def _named(cells: Sequence[CellResult]) -> Iterator[tuple[str, CellResult]]:
    """Each cell, under the values that tell it from the others."""
    varying = _varying(cells)
    for cell in cells:
        yield label({a: v for a, v in cell.params.items() if a in varying}) or cell.label, cell
