import os
import shutil
import subprocess

import pytest
from support import made
from support.forging import edit, edit_cell, make_it_pass, replace_bytes, update_digests

from testbed.report.html import page as html

SAFE, LOSSY, BROKEN = range(3)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    path = tmp_path_factory.mktemp("verify") / "run"
    made.make(path, ["safe", "lossy", "broken"])
    return path


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "copy")


def test_a_copy_verifies_though_its_run_failed(cli, folder):
    update_digests(folder)  # the control for every forgery below
    run = cli("verify", folder)
    assert run.status == 0, run.stdout
    assert "3 cells judged again. The run's verdict is fail." in run.stdout


def test_sha256sum_reads_the_manifest(folder):
    checked = subprocess.run(
        ["sha256sum", "-c", "manifest.sha256"], cwd=folder, capture_output=True, text=True
    )
    assert checked.returncode == 0
    assert checked.stdout.count(": OK") == sum(path.is_file() for path in folder.rglob("*")) - 1


def test_a_change_to_any_file_is_found(cli, folder):
    for path in [path for path in folder.rglob("*") if path.is_file()]:
        before = path.read_bytes()
        path.write_bytes(before + b" ")
        changed = cli("verify", folder)
        path.unlink()
        missing = cli("verify", folder)
        path.write_bytes(before)
        for run in (changed, missing):
            assert (run.status, str(path.relative_to(folder)) in run.stdout) == (1, True), (path, run)


def in_cell(index, change):
    return lambda folder: edit_cell(folder, index, change)


def in_file(name, change):
    return lambda folder: edit(folder / name, change)


FORGERIES = {
    "the run's verdict is pass": in_file("result.json", lambda run: run.update(verdict="pass")),
    "the verdict is pass, but the evidence gives fail": lambda folder: make_it_pass(folder, LOSSY),
    "the verdict is pass, but the evidence gives inconclusive": lambda folder: make_it_pass(folder, BROKEN),
    "cells/002/result.json: the verdict": in_file(
        "cells/002/result.json", lambda c: c.update(verdict="pass")
    ),
    "expected is fail, but cell.json gives pass": in_cell(LOSSY, lambda cell: cell.update(expected="fail")),
    "as_expected is True": in_cell(LOSSY, lambda cell: cell.update(as_expected=True)),
    "promises is []": in_cell(SAFE, lambda cell: cell.update(promises=[])),
    "params is": in_cell(SAFE, lambda cell: cell["params"].update(filesystem="xfs")),
    "violation 2 is nothing": in_cell(LOSSY, lambda cell: cell["violations"].pop()),
    "violation 1 is hole": in_cell(LOSSY, lambda cell: cell["violations"][0].update(kind="hole")),
    "violation 1 is lost 'x'": in_cell(LOSSY, lambda cell: cell["violations"][0].update(key="x")),
    "(not promised, confirmed), but": in_cell(LOSSY, lambda c: c["violations"][0].update(promised=False)),
    "(promised, not confirmed), but": in_cell(LOSSY, lambda c: c["violations"][0].update(confirmed=False)),
    "record 1 is 'k1' 'one' (durable": in_cell(LOSSY, lambda c: c["records"][0].update({"class": "durable"})),
    "coverage.exhaustive is True": in_cell(BROKEN, lambda cell: cell["coverage"].update(exhaustive=True)),
    "coverage.states is 99": in_cell(SAFE, lambda cell: cell["coverage"].update(states="99")),
    "coverage.decided is 99": in_cell(SAFE, lambda cell: cell["coverage"].update(decided="99")),
    "the list of trials": in_cell(SAFE, lambda c: c["trials"].append({"trace": "t", "cut": 1, "struck": ""})),
    "leaves out the cell 002": in_file("result.json", lambda run: run["cells"].pop(LOSSY)),
    "lists a cell twice": in_file("result.json", lambda run: run["cells"].append(run["cells"][SAFE])),
    "disagree about notes": in_file("result.json", lambda run: run["cells"][SAFE].update(notes=["Fine."])),
    "cell 001: the verdict is pass, but": in_file(
        "cells/001/evidence.json", lambda evidence: evidence["observations"][0].update(records=[])
    ),
    "cell 002: the verdict is fail, but": lambda folder: replace_bytes(
        folder / "cells/002/run.trace", b'"k2"', b'"k3"'
    ),
    "its digest is not its name": lambda folder: next(folder.glob("files/*")).write_bytes(b"other code"),
    "cannot be judged": in_file("cells/002/evidence.json", lambda evidence: evidence.update(observations=[])),
    "a trace outside itself": in_file(
        "cells/001/evidence.json", lambda e: e.update(control_trace="../002/run")
    ),
    "a cell outside itself": in_file("result.json", lambda run: run["cells"][SAFE].update(name="../..")),
    "is not as the testbed wrote it": lambda folder: (folder / "result.json").write_text("[]"),
}


@pytest.mark.parametrize("complaint", FORGERIES)
def test_an_edit_is_found_though_its_digest_was_updated(cli, folder, complaint):
    FORGERIES[complaint](folder)
    update_digests(folder)
    run = cli("verify", folder)
    assert (run.status, complaint in run.stdout) == (1, True), run
    assert "digest is not the manifest's" not in run.stdout


def test_a_file_cannot_be_dropped_from_the_manifest(cli, folder):
    lines = (folder / "manifest.sha256").read_text().splitlines(keepends=True)
    (folder / "manifest.sha256").write_text("".join(line for line in lines if "junit" not in line))
    run = cli("verify", folder)
    assert (run.status, run.stdout.splitlines()[0]) == (1, "junit.xml: it is not in the manifest")


def test_a_signature_may_lie_beside_the_manifest(cli, folder):
    (folder / "manifest.sha256.sig").write_text("signed")
    run = cli("verify", folder)
    assert (run.status, run.stderr) == (0, "manifest.sha256.sig: not part of the run, and not checked\n")


@pytest.mark.parametrize("make", [os.mkfifo, lambda path: path.symlink_to("../001/run.trace")])
def test_pipes_and_links_are_not_opened(cli, folder, make):
    (folder / "cells/002/run.trace").unlink()
    make(folder / "cells/002/run.trace")
    run = cli("verify", folder)
    assert (run.status, run.stdout.splitlines()[0]) == (1, "cells/002/run.trace: it is not a plain file")


def test_what_is_no_run_is_bad_usage(cli, tmp_path):
    assert [cli("verify", path).status for path in (tmp_path, tmp_path / "absent")] == [2, 2]


def test_a_report_that_fails_to_render_loses_nothing_else(cli, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(html, "_PAGE", tmp_path / "absent")
    made.make(tmp_path / "run", ["lossy"])
    assert "report.html was not written" in caplog.text
    assert not (tmp_path / "run/report.html").exists()
    assert (tmp_path / "run/junit.xml").exists()
    assert cli("verify", "run").status == 0
