"""`report --by AXIS`."""

import csv
import io

import pytest
from markdown_it import MarkdownIt
from support import made

from testbed.report import pivot
from testbed.results import CellResult, RunResult


def run_of(*params):
    fixed = {"verdict": "pass", "expected": "pass", "as_expected": True, "promises": []}
    cells = [CellResult(name=str(number), params=own, **fixed) for number, own in enumerate(params)]
    return RunResult.model_construct(cells=cells)


def test_an_axis_that_goes_with_the_column_makes_no_rows_and_an_excluded_cell_leaves_a_gap():
    run = run_of(
        {"filesystem": "ext4", "size": "1GiB", "save": "a"},
        {"filesystem": "ext4", "size": "1GiB", "save": "b"},
        {"filesystem": "vfat", "size": "32MiB", "save": "b"},
    )
    grid = pivot.by(run, "Filesystem").grid
    assert grid.headings == ["save", "ext4", "vfat"]
    assert [[text.partition("\n")[0] for text in row] for row in grid.rows] == [
        ["a", "pass", ""],
        ["b", "pass", "pass"],
    ]


@pytest.fixture
def run(tmp_path):
    def explained(cell, _folder):
        cell.context.kernel, cell.seconds = "6.1.0-9", 1.5
        for violation in cell.violations:
            violation.cause = violation.finding = "file-not-synced"

    made.make(tmp_path / "run", ["safe", "lossy:=<b>|", "broken"], edit=explained)
    return "run"


def test_each_entry_says_what_was_lost_and_how(cli, run):
    heading, row = csv.reader(io.StringIO(cli("report", run, "--by", "mode", "--format", "csv").stdout))
    assert heading == ["safe", "lossy:=<b>|", "broken"]
    assert row[0].startswith("pass") and "durable" in row[0]
    assert row[1].startswith("fail: lost\nv1 lost of k1, by file-not-synced")
    assert row[2].startswith("inconclusive\nthe guest did not boot")


@pytest.mark.parametrize("form", ["", "md", "html"])
def test_the_other_formats_have_the_same_table(cli, run, form):
    text = cli("report", run, "--by", "mode", *(["--format", form] if form else [])).stdout
    text = MarkdownIt("gfm-like", {"linkify": False}).render(text) if form == "md" else text
    table = text.partition("</table>")[0]
    assert "v1 lost of k1, by file-not-synced" in table
    assert (table.count("<th ") + table.count("<th>") == 3 and "&lt;b&gt;|" in table) or not form


def test_an_unknown_axis_and_junit_are_refused(cli, run):
    unknown, junit = (
        cli("report", run, "--by", "mod"),
        cli("report", run, "--by", "mode", "--format", "junit"),
    )
    assert (unknown.status, junit.status) == (2, 2)
    assert "Did you mean 'mode'?" in unknown.stderr


def test_the_plain_csv_has_the_kernel_the_checks_and_the_time(cli, run):
    first = next(csv.DictReader(io.StringIO(cli("report", run, "--format", "csv").stdout)))
    assert (first["kernel"], first["seconds"], first["checks"].isdigit()) == ("6.1.0-9", "1.5", True)
