"""The tables of audited actions, as plain text that any kind of report can lay out."""

from collections import Counter
from collections.abc import Iterator, Sequence

from testbed.report import wording
from testbed.report.matrix import Grid
from testbed.results import CLASSES, CellResult, RunResult, Value, label

# The axes that say how a cell crashes, and not what is crashed.
_CRASH_AXES = ("method", "at", "trials", "lose_cache")


def grids(run: RunResult) -> list[Grid]:
    """Those of the tables that have anything to say about this run."""
    return [grid for make in (evidence, outcomes, transactions) if (grid := make(run.cells)).rows]


def evidence(cells: Sequence[CellResult]) -> Grid:
    """Evidence class by durability class, for each cell whose marks carry `--evidence`."""
    names = list(dict.fromkeys(r.evidence for cell in cells for r in cell.records if r.evidence))
    rows = []
    for name, cell in _named(cells):
        counts = Counter((record.evidence, record.durability) for record in cell.records if record.evidence)
        if counts:
            found = (", ".join(f"{counts[e, c]:,} {c}" for c in CLASSES if counts[e, c]) for e in names)
            rows.append([name, *found])
    return Grid("Durability of each class of evidence", ["cell", *names], rows)


def outcomes(cells: Sequence[CellResult]) -> Grid:
    """What a gateway reported after each live crash."""
    rows = []
    for name, cell in _named(cells):
        if any(trial.outcomes for trial in cell.trials):
            lines = dict.fromkeys((t.struck, "\n".join(t.outcomes) or "no action") for t in cell.trials)
            rows += [["" if number else name, *line] for number, line in enumerate(lines)]
    return Grid("Outcomes that recovery reported", ["cell", "struck", "outcome"], rows)


def transactions(cells: Sequence[CellResult]) -> Grid:
    """Unclean recoveries out of all tried, where a plan crashes each `variant` in more than one way."""
    tallies: dict[str, dict[str, str]] = {}
    varying = _varying(cells)
    ways = [_way(cell) for cell in cells]
    for cell, way in zip(cells, ways, strict=True):
        if "variant" in cell.params and len(set(ways)) > 1:
            kept = {a: v for a, v in cell.params.items() if a == "variant" or a in varying - {*_CRASH_AXES}}
            row = tallies.setdefault(label(kept), {})
            row[way] = f"{row[way]}; {_tally(cell)}" if way in row else _tally(cell)
    columns = list(dict.fromkeys(ways))
    rows = [[name, *(row.get(way, "") for way in columns)] for name, row in tallies.items()]
    return Grid("Unclean recoveries, out of all tried", ["cell", *columns], rows)


def _way(cell: CellResult) -> str:
    method, at = cell.context.method, cell.params.get("at")
    way = method if method == "replay" or at is None else f"{method} at {at}"
    return f"{way}, cache lost" if method == "reset" and cell.params.get("lose_cache") else way


def _tally(cell: CellResult) -> str:
    """A count from a cell that could not be judged would read as a clean bill."""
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
