"""The account of a cell, as every report tells it: what was lost, why, where, and how to see it again."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from testbed.base.text import plural
from testbed.report import wording
from testbed.results import CellResult, Violation, fails_cell

_LISTED = 3


class Line(NamedTuple):
    """Some of an account's text. Only prose may be folded: a command is to be pasted, and output is quoted."""

    text: str
    kind: Literal["prose", "output", "command"] = "prose"


@dataclass(frozen=True)
class ViolationGroup:
    """The violations of one kind in one cell. Reports tell the first, and count the rest."""

    first: Violation
    rest: list[Violation]
    facts: list[tuple[str, str]]
    command: str

    @property
    def fails(self) -> bool:
        return fails_cell(self.first)

    @property
    def remarks(self) -> str:
        more = len(self.rest) + self.first.other_keys
        said = [f"and {plural(more, 'more key')}"] if more else []
        said += [] if self.first.promised else ["not promised"]
        said += [] if self.first.confirmed else ["not confirmed"]
        return f" ({'; '.join(said)})" if said else ""

    def lines(self, detail: bool = True) -> Iterator[Line]:
        yield Line(f"{self.first.id} {self.first.kind}{self.remarks}: {self.first.explanation}")
        yield from (Line(f"  {name}: {fact}") for name, fact in self.facts)
        if detail:
            yield from (Line(f"  | {line}".rstrip(), "output") for line in self.first.detail.splitlines())
        if self.command:
            yield Line(f"  {self.command}", "command")


def groups(cell: CellResult, folder: Path | None) -> list[ViolationGroup]:
    """Those that fail the cell come first."""
    found = []
    for kind in dict.fromkeys(violation.kind for violation in cell.violations):
        first, *rest = (violation for violation in cell.violations if violation.kind == kind)
        found.append(ViolationGroup(first, rest, list(_facts(cell, first)), command(first, folder)))
    return sorted(found, key=lambda group: not group.fails)


def command(violation: Violation, folder: Path | None) -> str:
    """Empty where the run stopped before a second check, and so kept no crash state to inspect."""
    return wording.inspect_command(folder, violation.id) if violation.confirmed or violation.state else ""


def _facts(cell: CellResult, violation: Violation) -> Iterator[tuple[str, str]]:
    for number, trial in enumerate(cell.trials, 1):
        if trial.trace == violation.trace:
            yield "crashed", f"{trial.struck}, in trial {number} of {len(cell.trials)}"
    if violation.state and violation.state.scenario:
        yield "the destination", violation.state.scenario


def why_not_as_expected(cell: CellResult) -> str:
    """One line, for a cell that is not."""
    if cell.verdict == "inconclusive":
        return f"inconclusive: {(cell.reason or '').partition(chr(10))[0]}"
    if cell.verdict == "pass":
        return "a negative control: it should fail, and no check showed a failure."
    first = next((v.explanation for v in cell.violations if fails_cell(v)), "")
    return f"{wording.outcome(cell)}: {first}"


def text(cell: CellResult, folder: Path | None, brief: bool = False) -> list[str]:
    return [line.text for line in lines(cell, folder, brief)]


def lines(cell: CellResult, folder: Path | None, brief: bool = False) -> Iterator[Line]:
    """All that there is to say of a cell, in plain text. `brief` leaves out what a reader did not ask about."""
    if cell.reason:
        yield Line(f"inconclusive: {cell.reason}")
    elif cell.verdict == "pass" and not cell.as_expected:
        yield Line(why_not_as_expected(cell))
    yield from map(Line, cell.notes)
    found = groups(cell, folder)
    asides = [f for f in found if not f.first.promised] if brief and cell.verdict == "fail" else []
    if asides:
        yield Line(f"not promised: {', '.join(f'{f.first.id} {f.first.kind}' for f in asides)}")
    if cell.trials and not (brief and cell.verdict == "fail"):
        yield from map(Line, _trials(cell, brief))
    for group in found:
        if group not in asides:
            yield from group.lines(detail=not (brief and cell.as_expected))


def _trials(cell: CellResult, brief: bool) -> Iterator[str]:
    if not brief:
        yield from (f"trial {number} {wording.trial(trial)}" for number, trial in enumerate(cell.trials, 1))
        return
    places = list(dict.fromkeys(trial.struck for trial in cell.trials))
    more = f"; and {plural(len(places) - _LISTED, 'other crash point')}" if len(places) > _LISTED else ""
    yield f"crashed {'; '.join(places[:_LISTED])}{more}"
