"""report.html: one file that needs no network. Without scripts it lacks only the search of its records."""

import base64
import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import jinja2
from markupsafe import Markup

from testbed.base.text import plural, printable
from testbed.crash.registry import method_named
from testbed.errors import UsageError
from testbed.report import account, matrix, tables, wording
from testbed.report.html import steps, timeline
from testbed.report.pivot import Pivot, entry
from testbed.results import CLASSES, CellResult, Crash, RecordResult, RunResult
from testbed.store import rejudge
from testbed.store.cell_folder import BASELINE_TRACE, CellFolder
from testbed.store.folder import RunFolder

_PAGE = Path(__file__).with_name("templates")

# What one page holds. The CSV has every record.
_RECORDS, _TIMELINES, _LETTERS = 100_000, 200, 160
_ROWS = 20  # of records, at a time
_ALL_OPEN = 6  # cells
_CROWDED, _BEFORE, _AFTER, _LISTED = 90, 45, 10, 16  # steps
_RISK_FIRST = {name: rank for rank, name in enumerate((*CLASSES[1:5], "unproven", "durable", CLASSES[0]))}


@dataclass
class _Section:
    """One cell's part of the page."""

    number: int
    cell: CellResult
    groups: list[account.ViolationGroup]
    classes: list[tuple[str, int]]
    records: list[list[str]]
    pictures: list[timeline.Picture] = field(default_factory=list)
    lead_up: list[steps.Step] = field(default_factory=list)
    no_timeline: str = ""

    @property
    def standing(self) -> str:
        if self.cell.as_expected:
            return "pass" if self.cell.verdict == "pass" else "expected"
        return "inconclusive" if self.cell.verdict == "inconclusive" else "fail"


def render(run: RunResult, folder: Path | None, pivot: Pivot | None = None) -> str:
    share = max(_ROWS, _RECORDS // max(1, sum(len(cell.records) > _ROWS for cell in run.cells)))
    sections = [
        _Section(n, cell, account.groups(cell, folder), _classes(cell.records), _rows(cell.records, share))
        for n, cell in enumerate(run.cells, 1)
    ]
    urgent = sorted(sections, key=lambda s: ("fail", "inconclusive", "expected", "pass").index(s.standing))
    stored = None if folder is None else RunFolder(folder)
    for section in urgent[:_TIMELINES]:
        _add_timeline(section, stored)
    for section in urgent[_TIMELINES:]:
        section.no_timeline = f"a page draws {_TIMELINES} of them, those of failures first."
    script, style = ((_PAGE / name).read_text("utf-8") for name in ("report.js", "report.css"))
    return _template().render(
        run=run,
        folder=folder,
        sections=sections,
        first=next((section for section in urgent if section.standing != "pass"), None),
        all_open=len(sections) <= _ALL_OPEN,
        classes=_classes([record for cell in run.cells for record in cell.records]),
        axes=matrix.axes(run),
        pivot=pivot,
        section_of={section.cell.name: section for section in sections},
        grids=tables.grids(run),
        script=Markup(script),
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        style=Markup(style),
    )


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_PAGE),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.globals.update(
        wording=wording,
        matrix=matrix,
        timeline=timeline,
        plural=plural,
        account=account,
        entry=entry,
        tables=tables,
        rows=_ROWS,
    )
    return environment.get_template("report.html")


def _classes(records: Sequence[RecordResult]) -> list[tuple[str, int]]:
    counts = Counter(record.durability for record in records)
    return [(name, counts[name]) for name in CLASSES if counts[name]]


def _rows(records: Sequence[RecordResult], most: int) -> list[list[str]]:
    chosen = sorted(records, key=lambda record: _RISK_FIRST[record.durability])[:most]
    evidence = any(record.evidence for record in records)
    return [[printable(wording.shortened(text, _LETTERS)) for text in _row(r, evidence)] for r in chosen]


def _row(record: RecordResult, evidence: bool) -> Iterator[str]:
    yield from (record.key, "(deleted)" if record.value is None else record.value, record.durability)
    yield "" if record.ack is None else f"crash point {record.ack}" if record.ack else "in setup"
    elsewhere = record.exposure and record.schedule not in (None, "quiet")
    yield wording.exposure(record.exposure) + (f", under {record.schedule}" if elsewhere else "")
    if evidence:
        yield record.evidence or ""


def _add_timeline(section: _Section, folder: RunFolder | None) -> None:
    if folder is None:
        section.no_timeline = "a result file holds no traces. Render the run's folder."
    elif section.cell.records or any(one.trace for one in section.cell.violations):
        try:
            _draw(section, folder.cell(section.cell.name))
        except UsageError as error:
            section.no_timeline = str(error)
        except LookupError:
            section.no_timeline = "the cell's files do not fit together. Check them with `testbed verify`."


def _draw(section: _Section, folder: CellFolder) -> None:
    """The trace of the first violation, or else the first that was crashed."""
    cell, violations = section.cell, [group.first for group in section.groups]
    evidence = folder.evidence()
    method = method_named(evidence.method).traits
    crashed = evidence.executions[0].trace if evidence.executions else BASELINE_TRACE
    name = violations[0].trace if violations else crashed
    trial = next((trial for trial in cell.trials if trial.trace == name), None)
    cuts: dict[int, str] = {}
    for violation in (violation for violation in violations if violation.trace == name):
        before = f"{cuts[violation.cut]}," if violation.cut in cuts else f"crash point {violation.cut}:"
        cuts[violation.cut] = f"{before} {violation.id} {violation.kind}"
    if trial and not cuts:
        cuts[trial.cut] = f"crash point {trial.cut}: recovered from here"
    dropped = {write.cut for violation in violations[:1] for write in violation.dropped}
    has_disk = not folder.files_disk_path(name).exists()
    merged = steps.merge(folder.trace(name), folder.calls(name), dropped, has_disk)
    records = (
        rejudge.records_in(folder, evidence, name, method) if len(evidence.executions) > 1 else cell.records
    )
    whole = "The whole run" if name == BASELINE_TRACE else f"The trace {name}"
    if schedule := next((one.name for one in cell.schedules if one.trace == name), None):
        whole = f"The whole run, under the schedule {schedule}"
    whole += f", crashed {trial.struck}" if trial else ""
    whole += ", then synced" if trial and method.keeps_page_cache else ""
    whole = f"The run under the fault {cell.sweep.fault}" if cell.sweep and name != BASELINE_TRACE else whole
    if violations and violations[0].restart:
        whole = "After the restart"
        if first := violations[0].first_crash:
            section.pictures.append(
                _first_life(
                    folder, first, "the end of the first run" if cell.sweep else "the first power cut"
                )
            )
    section.pictures.append(timeline.draw(merged, range(len(merged.steps)), records, cuts, whole))
    if violations:
        edge = merged.edge(violations[0].cut)
        section.lead_up = merged.steps[max(0, edge - _LISTED) : edge]
        if len(merged.steps) > _CROWDED:
            near = range(max(0, edge - _BEFORE), min(len(merged.steps), edge + _AFTER))
            caption = f"Around the crash point of {violations[0].id}"
            section.pictures.append(timeline.draw(merged, near, records, cuts, caption))


def _first_life(folder: CellFolder, crash: Crash, moment: str) -> timeline.Picture:
    has_disk = not folder.files_disk_path(crash.trace).exists()
    merged = steps.merge(folder.trace(crash.trace), folder.calls(crash.trace), (), has_disk)
    cuts = {crash.cut: f"crash point {crash.cut}: {moment}"}
    return timeline.draw(merged, range(merged.edge(crash.cut)), [], cuts, f"Up to {moment}")
