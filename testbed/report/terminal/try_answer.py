"""What `testbed try` says: path by path, and with none of a plan's words."""

import re
import textwrap
from collections.abc import Collection, Iterator
from pathlib import Path
from urllib.parse import unquote_to_bytes

from testbed.base import text
from testbed.errors import CommandFailed, Inconclusive
from testbed.explain.explanation import Explanation
from testbed.judge.anomaly import Anomaly
from testbed.judge.baseline import NothingAcknowledged, WrongWithoutCrash
from testbed.report import wording
from testbed.report.outcome import CellOutcome
from testbed.results import CellResult, RecordResult, RunResult, Violation, fails_cell

Line = tuple[str, str]  # text, and its style

_MAX_NAMES = 12
_NOTHING_CHANGED = (
    "the command changed nothing in /data, so there is nothing to lose. It runs in /data, on the disk under "
    "test: have it write there, as with a relative path. Make the files that it needs with --setup."
)
_STILL_CHANGING = "files went on changing after the command had exited. Have it wait for all that it starts."
_NOT_FOUND = (
    "Add its Debian package with --package, or bring your own program with --file: it appears under /files."
)
_WHERE_IT_RUNS = (
    "It runs in a guest, in /data, which is empty but for what --setup makes; --file puts files in /files."
)


def lines(result: RunResult, outcomes: Collection[CellOutcome], folder: Path) -> Iterator[Line]:
    by_name = {outcome.result.name: outcome for outcome in outcomes}
    in_order = [by_name[cell.name] for cell in result.cells]
    for outcome in in_order:
        yield (
            f"On {outcome.result.params['filesystem']}, if the power fails just as the command exits:",
            "bold",
        )
        if outcome.problem:
            yield from _no_answer(outcome.problem)
        else:
            yield from _paths(outcome, folder)
        if outcome.run_output:
            yield "  The command printed:", ""
            yield textwrap.indent(outcome.run_output, "    "), "dim"
        yield from ((f"  {note}", "") for note in outcome.result.notes)
        yield "", ""
    yield from _conclusion(result, in_order)
    yield f"results: {folder}", ""


def _paths(outcome: CellOutcome, folder: Path) -> Iterator[Line]:
    """Each path once. The first few of each kind of violation are explained, and the rest only named."""
    cell, sure = outcome.result, not outcome.in_doubt
    changed = {record.key: record for record in _changed(cell)}
    explained: dict[str, tuple[Violation, Explanation]] = {}
    for violation, explanation in zip(cell.violations, outcome.explanations, strict=True):
        if fails_cell(violation):
            explained.setdefault(violation.key or ".", (violation, explanation))
    for key, (violation, explanation) in sorted(explained.items()):
        yield f"  NOT SAFE  {_path(key)} {_risk(explanation.anomaly, changed.get(key))}", "red"
        if why := explanation.why():
            yield f"            {'. '.join(why)}.", ""
        yield f"            {wording.inspect_command(folder, violation.id)}", "dim"
    at_risk = {record.key for record in cell.records if record.exposure} | explained.keys()
    if others := sorted(at_risk - explained.keys()):
        yield f"  NOT SAFE  {_names(others)}", "red"
    rest = [record for record in _changed(cell) if record.key not in at_risk]
    if safe := [record for record in rest if record.durability == "durable" and sure]:
        yield (
            f"  safe      {_names([r.key for r in safe], {r.key for r in safe if r.value is None})}",
            "green",
        )
    if unproven := [record.key for record in rest if record.durability != "durable" or not sure]:
        yield f"  unproven  {_names(unproven)}: never seen lost, and not shown safe", "yellow"
    covered = cell.coverage
    if covered.states != covered.decided:
        yield f"  Of the disks that the crash can leave, {wording.coverage(cell)} were decided in time.", ""


def _changed(cell: CellResult) -> list[RecordResult]:
    return [record for record in cell.records if record.ack]


def _risk(anomaly: Anomaly, record: RecordResult | None) -> str:
    """What a crash can do to one path."""
    if anomaly.key is None:
        return "can fail to mount" if anomaly.kind == "unmountable" else "can be unreadable"
    if anomaly.kind == "phantom":
        return "can be there, though the command had removed it"
    if record and record.value is None:
        return "can come back"
    if anomaly.kind == "lost":
        return "can be missing" if anomaly.value is None else "can be as it was before"
    size = _size(anomaly.value)
    if size is not None and size != _size(record.value if record else None):
        return f"can be left with {text.plural(size, 'byte')}" if size else "can be empty"
    return "can be neither as it was before nor as the command left it"


def _size(value: str | None) -> int | None:
    """The value of a regular file's record starts with its size."""
    size = re.match(r"(\d+) bytes", value or "")
    return int(size[1]) if size else None


def _no_answer(problem: Inconclusive) -> Iterator[Line]:
    match problem:
        case NothingAcknowledged():
            why, shown = _NOTHING_CHANGED, ""
        case WrongWithoutCrash():
            why, shown = _STILL_CHANGING, ""
        case CommandFailed(command=command, status=status, output=shown):
            who = "--setup" if command == "setup" else "the command"
            advice = _NOT_FOUND if status in (126, 127) else _WHERE_IT_RUNS
            why = f"{who} exited with status {status}, so it has promised nothing. {advice}"
        case _:
            why, _, shown = str(problem).partition("\n")
    yield f"  no answer: {why}", "yellow"
    if shown.strip():
        yield textwrap.indent(shown.rstrip(), "    "), ""


def _conclusion(result: RunResult, outcomes: Collection[CellOutcome]) -> Iterator[Line]:
    if result.verdict == "inconclusive":
        yield "inconclusive: nothing was shown to be safe, or unsafe", "bold yellow"
    elif result.verdict == "pass":
        proven = all(r.durability == "durable" for cell in result.cells for r in _changed(cell))
        how = "is safe once it exits" if proven else "survived each power cut that was tried"
        yield f"pass: all that the command changed {how}", "bold green"
    else:
        yield "fail: the command exits before its work is safe", "bold red"
        causes = [one.cause for outcome in outcomes for one in outcome.explanations if one.violation.promised]
        if advice := list(
            dict.fromkeys(cause.kind.advice for cause in causes if cause and cause.kind.advice)
        ):
            yield f"To make it safe: {'; '.join(advice)}. In a script, end with `sync`.", ""


def _path(key: str) -> str:
    if key == ".":
        return "the filesystem"
    name = text.decode(unquote_to_bytes(key))
    return name if re.fullmatch(r"[^\s,'\"]+", name) else "'{}'".format(name.replace("\n", "\\n"))


def _names(keys: list[str], deleted: Collection[str] = ()) -> str:
    names = [_path(key) + (" (removed)" if key in deleted else "") for key in keys[:_MAX_NAMES]]
    return ", ".join(names) + (f", and {len(keys) - _MAX_NAMES:,} more" if len(keys) > _MAX_NAMES else "")
