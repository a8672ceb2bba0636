"""CSV: a row for each cell, violation, outcome of a damaged file, and record, told apart by the first column."""

import csv
import io
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from testbed.base.text import printable
from testbed.report import account, matrix
from testbed.report.pivot import Pivot
from testbed.results import CellResult, RunResult, to_toml_text

_COLUMNS = (
    *("verdict", "expected", "key", "value", "deleted", "class", "evidence", "begin", "ack"),
    *("exposed_from", "exposed_to", "id", "kind", "promised", "confirmed", "cut"),
    *("cause", "source", "explanation", "inspect", "schedule", "notes"),
    *("kernel", "checks", "seconds"),
)

_Row = dict[str, str | int | None]


def render(run: RunResult, folder: Path | None, pivot: Pivot | None = None) -> str:
    """With a `pivot`, it is that table alone."""
    axes, output = matrix.axes(run), io.StringIO()
    # All is quoted, so that a spreadsheet that splits at semicolons finds no formula inside a field.
    writer = csv.writer(output, quoting=csv.QUOTE_ALL)
    if pivot:
        writer.writerows(map(_inert, row) for row in (pivot.grid.headings, *pivot.grid.rows))
        return output.getvalue()
    writer.writerow(map(_inert, ["row", "cell", *(f"params.{axis}" for axis in axes), *_COLUMNS]))
    for cell in run.cells:
        place = [cell.name, *matrix.values(cell, axes), cell.verdict, cell.expected]
        for what, row in _rows(cell, folder):
            writer.writerow(map(_inert, [what, *place, *map(row.get, _COLUMNS[2:])]))
    return output.getvalue()


def _rows(cell: CellResult, folder: Path | None) -> Iterator[tuple[str, _Row]]:
    said: _Row = {"kind": " ".join(cell.kinds), "explanation": cell.reason, "notes": " ".join(cell.notes)}
    yield (
        "cell",
        said | {"kernel": cell.context.kernel, "checks": cell.coverage.checks, "seconds": str(cell.seconds)},
    )
    for violation in cell.violations:
        yield "violation", violation.model_dump() | {"inspect": account.command(violation, folder)}
    for file in cell.sweep.files if cell.sweep else ():
        for kind, tries in file.outcomes.items():
            yield "file", {"key": file.path, "kind": kind, "value": tries}
    for record in cell.records:
        row: _Row = record.model_dump(by_alias=True) | {"deleted": record.value is None}
        if exposed := record.exposure:
            row |= {
                "exposed_from": exposed.first,
                "exposed_to": "end" if exposed.last is None else exposed.last,
            }
        yield "record", row


def _inert(field: str | int | None) -> str:
    """An apostrophe goes before what a spreadsheet would run; and before an apostrophe, so it can be undone."""
    text = "" if field is None else printable(to_toml_text(field))
    first = unicodedata.normalize("NFKC", text.lstrip()[:1])
    return f"'{text}" if first in ("=", "+", "-", "@", "'") or text.startswith(("\t", "\n")) else text
