"""The upgrade step, tried as format 2 will use it: on the files of a released run folder."""

from pathlib import Path

import pytest

from testbed.results import FORMAT
from testbed.store import upgrade
from testbed.store.cell_folder import CellFolder

CELL = Path(__file__).parents[1] / "stored/format-1/cells/001-ext4-replay-sync"


def test_there_is_a_step_from_each_older_format():
    assert set(upgrade.STEPS) == set(range(1, FORMAT))


@pytest.mark.parametrize(("written", "steps"), [("", "12"), ('"format": 2, ', "2"), ('"format": 3, ', "")])
def test_a_file_takes_each_step_from_its_own_format_on(tmp_path, monkeypatch, written, steps):
    def step(mark):
        return lambda read_as, fields: {**fields, "run_output": fields.get("run_output", "") + mark}

    before = CellFolder(CELL).evidence().baseline.run_output
    monkeypatch.setattr(upgrade, "FORMAT", 3)
    monkeypatch.setattr(upgrade, "STEPS", {1: step("1"), 2: step("2")})
    text = (CELL / "evidence.json").read_text().replace("{", "{" + written, 1)
    (tmp_path / "evidence.json").write_text(text)
    assert CellFolder(tmp_path).evidence().baseline.run_output == before + steps
    assert (tmp_path / "evidence.json").read_text() == text
