"""Violations as every report tells them: what was lost, why, where, and how to see it again."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from testbed.base.text import plural
from testbed.report import wording
from testbed.results import CellResult, Violation

_LISTED = 3


@dataclass(frozen=True)
class Finding:
    """One kind of violation in one cell, told by its first key."""

    first: Violation
    rest: list[Violation]
    facts: list[tuple[str, str]]
    command: str

    @property
    def fails(self) -> bool:
        return self.first.promised and self.first.confirmed

    @property
    def remarks(self) -> str:
        more = len(self.rest) + self.first.other_keys
        said = [f"and {plural(more, 'more key')}"] if more else []
        said += [] if self.first.promised else ["not promised"]
        said += [] if self.first.confirmed else ["not confirmed"]
        return f" ({'; '.join(said)})" if said else ""

    def lines(self, detail: bool = True) -> Iterator[str]:
        yield f"{self.first.id} {self.first.kind}{self.remarks}: {self.first.explanation}"
        yield from (f"  {name}: {fact}" for name, fact in self.facts)
        if detail:
            yield from (f"  | {line}".rstrip() for line in self.first.detail.splitlines())
        if self.command:
            yield f"  {self.command}"


def of(cell: CellResult, folder: Path | None) -> list[Finding]:
    """Those that fail the cell come first."""
    found = []
    for kind in dict.fromkeys(violation.kind for violation in cell.violations):
        first, *rest = (violation for violation in cell.violations if violation.kind == kind)
        found.append(Finding(first, rest, list(_facts(cell, first)), command(first, folder)))
    return sorted(found, key=lambda finding: not finding.fails)


def command(violation: Violation, folder: Path | None) -> str:
    """Empty where the run stopped before a second check, and so kept no crash state to inspect."""
    return wording.inspect_command(folder, violation.id) if violation.confirmed or violation.state else ""


def _facts(cell: CellResult, violation: Violation) -> Iterator[tuple[str, str]]:
    if violation.source and violation.source not in violation.explanation:
        yield "source", violation.source
    for number, trial in enumerate(cell.trials, 1):
        if trial.trace == violation.trace:
            yield "struck", f"{trial.struck}, in trial {number} of {len(cell.trials)}"
    if violation.state and violation.state.scenario:
        yield "the destination", violation.state.scenario


def why_not_as_expected(cell: CellResult) -> str:
    """One line, for a cell that is not."""
    if cell.verdict == "inconclusive":
        return f"inconclusive: {(cell.reason or '').partition(chr(10))[0]}"
    if cell.verdict == "pass":
        return "a negative control: it should fail, and no check showed a failure."
    first = next((v.explanation for v in cell.violations if v.promised and v.confirmed), "")
    return f"{wording.outcome(cell)}: {first}"


def account(cell: CellResult, folder: Path | None, brief: bool = False) -> Iterator[str]:
    """All that there is to say of a cell, in plain text. `brief` leaves out what a reader did not ask about."""
    if cell.reason:
        yield f"inconclusive: {cell.reason}"
    elif cell.verdict == "pass" and not cell.as_expected:
        yield why_not_as_expected(cell)
    yield from cell.notes
    found = of(cell, folder)
    asides = [f for f in found if not f.first.promised] if brief and cell.verdict == "fail" else []
    if asides:
        yield f"not promised: {', '.join(f'{f.first.id} {f.first.kind}' for f in asides)}"
    if cell.trials and not (brief and cell.verdict == "fail"):
        yield from _trials(cell, brief)
    for finding in found:
        if finding not in asides:
            yield from finding.lines(detail=not (brief and cell.as_expected))


def _trials(cell: CellResult, brief: bool) -> Iterator[str]:
    if not brief:
        yield from (f"trial {number} {wording.trial(trial)}" for number, trial in enumerate(cell.trials, 1))
        return
    places = list(dict.fromkeys(trial.struck for trial in cell.trials))
    more = f"; and {plural(len(places) - _LISTED, 'other moment')}" if len(places) > _LISTED else ""
    yield f"struck {'; '.join(places[:_LISTED])}{more}"
