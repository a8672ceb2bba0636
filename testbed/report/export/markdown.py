"""Markdown, for an issue, a pull request or a job's summary."""

import re
from collections.abc import Iterator
from pathlib import Path

from testbed.base.text import printable
from testbed.report import account, matrix, tables, wording
from testbed.report.pivot import Pivot
from testbed.results import CellResult, RunResult

_MARKUP = re.compile(r"[\\`*_\[\]<>|&~#$!]|(?<=www)\.|:(?=//|[a-z_]+:)|^[-+=]")
_LIST_NUMBER = re.compile(r"^\d+(?=[.)](\s|$))")


def render(run: RunResult, folder: Path | None, pivot: Pivot | None = None) -> str:
    context = run.context
    blocks = [
        f"# Power-loss test: {_text(context.plan)}",
        f"**{wording.summary(run)}**",
        _table(pivot.grid if pivot else matrix.grid(run, matrix.axes(run))),
    ]
    for grid in tables.grids(run):
        blocks += [f"## {grid.title}", _table(grid)]
    for cell in sorted(run.cells, key=lambda cell: cell.as_expected):
        if told := list(_account(cell, folder)):
            blocks += [f"## {_text(cell.label)}: {_text(wording.outcome(cell))}", *told]
    blocks += ["## What a pass does not cover", "\n".join(f"- {line}" for line in wording.not_covered(run))]
    host = f"testbed {context.testbed}, QEMU {context.qemu} ({context.accelerator}), {context.started}"
    return "\n\n".join([*blocks, _text(host)]) + "\n"


def _account(cell: CellResult, folder: Path | None) -> Iterator[str]:
    if cell.reason:
        yield _block(cell.reason)
    elif cell.verdict == "pass" and not cell.as_expected:
        yield account.why_not_as_expected(cell)
    yield from map(_text, cell.notes)
    if cell.sweep and cell.sweep.groups:
        yield _table(tables.places(cell))
    if cell.operations and cell.operations.places:
        yield _table(tables.changing_places(cell))
    if cell.trials:
        rows = [
            [str(n), trial.struck, ", ".join(trial.kinds) or "none"] for n, trial in enumerate(cell.trials, 1)
        ]
        yield _table(matrix.Grid("", ["trial", "crashed", "violations"], rows))
    for group in account.groups(cell, folder):
        first = group.first
        yield f"**{_text(f'{first.id} {first.kind}')}**{group.remarks}: {_text(first.explanation)}"
        if group.facts:
            yield "\n".join(f"- {name}: {_text(fact)}" for name, fact in group.facts)
        if first.detail:
            yield _block(first.detail)
        if first.steps:
            yield _block("\n".join(account.steps(first)))
        yield from map(_text, account.advice(first))
        if group.command:
            yield _block(group.command, "sh")


def _text(text: str) -> str:
    """One line, in which nothing is markup. A forge would notify whoever an `@` names, escaped or not."""
    line = " ".join(printable(text).splitlines()).strip()
    return _LIST_NUMBER.sub(r"\g<0>\\", _MARKUP.sub(r"\\\g<0>", line)).replace("@", "@\u2060")


def _block(text: str, language: str = "text") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{printable(text).strip()}\n{fence}"


def _table(grid: matrix.Grid) -> str:
    rows = [grid.headings, *grid.rows]
    lines = [" | ".join(_text(text.replace("\n", "; ")) for text in row) for row in rows]
    lines.insert(1, " | ".join("---" for _ in grid.headings))
    return "\n".join(f"| {line} |" for line in lines)
