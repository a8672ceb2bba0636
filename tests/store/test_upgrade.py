"""The upgrade steps, on the files of a released run folder."""

import json
import shutil
from functools import partial
from pathlib import Path

import pytest
from support.forging import edit

from testbed.errors import UsageError
from testbed.results import FORMAT
from testbed.store import upgrade
from testbed.store.agenda import read_agenda
from testbed.store.folder import RunFolder, read_result
from testbed.store.schema import AgendaFile, CellFile

STORED = Path(__file__).parents[1] / "stored/format-1"
CELL = "005-ext4-nobarrier-replay-sync"


def test_there_is_a_step_from_each_older_format():
    assert set(upgrade.STEPS) == set(range(1, FORMAT))


@pytest.mark.parametrize("finished", [True, False])
@pytest.mark.parametrize(("written", "steps"), [(1, [1, 2]), (2, [2]), (3, [])])
def test_every_file_takes_each_step_from_its_runs_format_on(tmp_path, monkeypatch, written, steps, finished):
    run, taken = RunFolder(shutil.copytree(STORED, tmp_path / "run")), []
    for name in ("result.json", "agenda.json"):
        edit(run.path / name, lambda fields: fields.update(format=written))
    for name, schema in (("agenda.json", AgendaFile), (f"cells/{CELL}/cell.json", CellFile)):
        for step in upgrade.STEPS.values():
            edit(run.path / name, partial(step, schema))
    if not finished:
        (run.path / "result.json").unlink()
    monkeypatch.setattr(
        upgrade, "STEPS", {n: lambda _, fields, n=n: taken.append(n) or fields for n in (1, 2)}
    )
    cell = run.cell(CELL)
    readers = [cell.job, cell.evidence, cell.result, lambda: cell.calls("run"), lambda: read_agenda(run)]
    for read in [*readers, *[lambda: read_result(run.path)] * finished]:
        taken.clear()
        assert read() and taken == steps


def test_what_a_step_returns_is_what_is_read(monkeypatch):
    monkeypatch.setattr(upgrade, "FORMAT", 2)
    monkeypatch.setattr(upgrade, "STEPS", {1: lambda _, fields: {**fields, "run_output": "upgraded"}})
    assert RunFolder(STORED).cell(CELL).evidence().baseline.run_output == "upgraded"


def test_a_cell_of_format_1_has_no_schedules():
    run = RunFolder(STORED)
    for cell in (run.cell(CELL).job().cell, *(job.cell for job in read_agenda(run).jobs)):
        assert (cell.schedules, cell.crash.schedules) == ((), None)
    result = run.cell(CELL).result()
    assert result.schedules == [] and {violation.schedule for violation in result.violations} == {None}


@pytest.mark.parametrize("damaged", [{}, [], {"cell": 1}, {"cell": {"crash": None}}])
def test_a_file_that_a_step_cannot_convert_is_named(tmp_path, damaged):
    (tmp_path / "cell.json").write_text(json.dumps(damaged))
    with pytest.raises(UsageError, match=r"cell\.json is not as the testbed wrote it"):
        upgrade.read(tmp_path / "cell.json", CellFile, 1)
