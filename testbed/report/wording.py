"""Phrases that every kind of report shares."""

from collections import Counter

from testbed.results import CLASSES, CellResult, Exposure, RunResult
from testbed.text import plural


def count(digits: str) -> str:
    """A count of states, which may have thousands of digits."""
    return f"{int(digits):,}" if len(digits) <= 9 else f"{digits[0]}.{digits[1]}e{len(digits) - 1}"


def coverage(cell: CellResult) -> str:
    covered = cell.coverage
    if cell.trials:
        return plural(len(cell.trials), "trial")
    if covered.states == "0":
        return "none"
    if covered.exhaustive:
        return f"all {count(covered.states)}"
    return f"{count(covered.decided)} of {count(covered.states)}"


def classes(cell: CellResult) -> str:
    counts = Counter(record.durability for record in cell.records)
    return ", ".join(f"{counts[name]:,} {name}" for name in CLASSES if counts[name])


def outcome(cell: CellResult) -> str:
    if cell.verdict == "inconclusive" or (cell.verdict == "pass" and cell.as_expected):
        return cell.verdict
    words = f"fail: {', '.join(cell.kinds)}" if cell.kinds else cell.verdict
    if cell.as_expected:
        return f"{words} (expected)"
    if cell.expected == "fail":
        return f"{words} (should fail{': ' + ', '.join(cell.expected_kinds) if cell.expected_kinds else ''})"
    return words


def exposure(exposed: Exposure | None) -> str:
    if exposed is None:
        return ""
    return f"from cut {exposed.first} to {'the end' if exposed.last is None else exposed.last}"


def summary(run: RunResult) -> str:
    surprises = Counter(cell.verdict == "inconclusive" for cell in run.cells if not cell.as_expected)
    parts = [f"{len(run.cells) - surprises.total()} of {plural(len(run.cells), 'cell')} as expected"]
    parts += [f"{surprises[False]} not"] if surprises[False] else []
    parts += [f"{surprises[True]} inconclusive"] if surprises[True] else []
    return f"{run.verdict}: {', '.join(parts)}"
