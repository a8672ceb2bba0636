"""What `testbed try` says: path by path, and with none of a plan's words."""

import re
import textwrap
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from urllib.parse import unquote_to_bytes

from testbed.base import text
from testbed.report import wording
from testbed.results import CellResult, RecordResult, RunResult, Violation
from testbed.store.folder import RunFolder

Line = tuple[str, str]  # text, and its style

_MAX_NAMES = 12
_SYNC_EACH_FILE = "fsync each file after its last change, and its directory if the file is new"
_ADVICE = {
    "file-not-synced": _SYNC_EACH_FILE,
    "truncate-after-sync": _SYNC_EACH_FILE,
    "directory-not-synced": "fsync the directory after a create, rename or unlink",
    "rename-before-sync": "fsync the new file, then rename it, then fsync the directory",
}


@dataclass(frozen=True)
class _Risk:
    key: str
    outcome: str
    violation: Violation | None


def lines(result: RunResult, folder: RunFolder) -> Iterator[Line]:
    for cell in result.cells:
        evidence = folder.cell(cell.name).evidence()
        yield f"On {cell.params['filesystem']}, if the power fails just as the command exits:", "bold"
        if cell.verdict == "inconclusive":
            yield from _inconclusive(cell)
        else:
            yield from _paths(cell, folder, sure=not evidence.problem)
        if evidence.run_output:
            yield "  The command printed:", ""
            yield textwrap.indent(evidence.run_output, "    "), "dim"
        yield from ((f"  {note}", "") for note in cell.notes)
        yield "", ""
    yield from _conclusion(result)
    yield f"results: {folder.path}", ""


def _paths(cell: CellResult, folder: RunFolder, sure: bool) -> Iterator[Line]:
    risks = _risks(cell)
    for risk in (risk for risk in risks if risk.violation):
        assert risk.violation
        yield f"  NOT SAFE  {_path(risk.key)} {risk.outcome}", "red"
        if why := risk.violation.explanation.partition(". ")[2]:
            yield f"            {why}.", ""
        yield f"            {wording.inspect_command(folder.path, risk.violation.id)}", "dim"
    if others := [risk.key for risk in risks if not risk.violation]:
        yield f"  NOT SAFE  {_names(others)}", "red"
    at_risk = {risk.key for risk in risks}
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
        yield f"  Of the disks that the cut can leave, {wording.coverage(cell)} were decided in time.", ""


def _changed(cell: CellResult) -> list[RecordResult]:
    return [record for record in cell.records if record.ack]


def _risks(cell: CellResult) -> list[_Risk]:
    """Each path once. The testbed explains the first few of each kind, and only names the rest."""
    changed = {record.key: record for record in _changed(cell)}
    found: dict[str, _Risk] = {}
    for violation in (v for v in cell.violations if v.promised and v.confirmed):
        key = violation.key or "."
        found.setdefault(key, _Risk(key, _outcome(violation, changed.get(key)), violation))
    for record in cell.records:
        if record.exposure:
            found.setdefault(record.key, _Risk(record.key, "", None))
    return sorted(found.values(), key=lambda risk: risk.key)


def _outcome(violation: Violation, record: RecordResult | None) -> str:
    seen = violation.explanation.partition(". ")[0]
    if violation.key is None:
        return "can fail to mount" if violation.kind == "unmountable" else "can be unreadable"
    if violation.kind == "phantom":
        return "can be there, though the command had removed it"
    if record and record.value is None:
        return "can come back"
    if violation.kind == "lost":
        return "can be missing" if seen.endswith("is missing") else "can be as it was before"
    size = re.search(r" holds '(\d+) bytes", seen)
    if size and not (record and str(record.value).startswith(f"{size[1]} bytes")):
        return "can be empty" if size[1] == "0" else f"can be left with {text.plural(int(size[1]), 'byte')}"
    return "can be neither as it was before nor as the command left it"


def _inconclusive(cell: CellResult) -> Iterator[Line]:
    first, _, rest = (cell.reason or "").partition("\n")
    if first.startswith("run acknowledged nothing"):
        first, rest = (
            "the command changed nothing in /data, so there is nothing to lose. It runs in /data, on the disk under "
            "test: have it write there, as with a relative path. Make the files that it needs with --setup.",
            "",
        )
    elif failed := re.match(r"(run|setup) exited with status (\d+)", first):
        who = "the command" if failed[1] == "run" else "--setup"
        advice = (
            "Add its Debian package with --package, or bring your own program with --file: it appears under /files."
            if failed[2] in ("126", "127")
            else "It runs in a guest, in /data, which is empty but for what --setup makes; --file puts files in /files."
        )
        first = f"{who} exited with status {failed[2]}, so it has promised nothing. {advice}"
    elif first.startswith("with no crash at all"):
        first = "files went on changing after the command had exited. Have it wait for all that it starts."
        rest = ""
    yield f"  no answer: {first}", "yellow"
    if rest:
        yield textwrap.indent(rest, "    "), ""


def _conclusion(result: RunResult) -> Iterator[Line]:
    if result.verdict == "inconclusive":
        yield "inconclusive: nothing was shown to be safe, or unsafe", "bold yellow"
    elif result.verdict == "pass":
        proven = all(r.durability == "durable" for cell in result.cells for r in _changed(cell))
        how = "is safe once it exits" if proven else "survived each power cut that was tried"
        yield f"pass: all that the command changed {how}", "bold green"
    else:
        yield "fail: the command exits before its work is safe", "bold red"
        causes = [v.cause or "" for cell in result.cells for v in cell.violations if v.promised]
        if advice := list(dict.fromkeys(_ADVICE[cause] for cause in causes if cause in _ADVICE)):
            yield f"To make it safe: {'; '.join(advice)}. In a script, end with `sync`.", ""


def _path(key: str) -> str:
    if key == ".":
        return "the filesystem"
    name = text.decode(unquote_to_bytes(key))
    return name if re.fullmatch(r"[^\s,'\"]+", name) else "'{}'".format(name.replace("\n", "\\n"))


def _names(keys: list[str], deleted: Collection[str] = ()) -> str:
    names = [_path(key) + (" (removed)" if key in deleted else "") for key in keys[:_MAX_NAMES]]
    return ", ".join(names) + (f", and {len(keys) - _MAX_NAMES:,} more" if len(keys) > _MAX_NAMES else "")
