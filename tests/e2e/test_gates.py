"""The gates and the plugin, on what real guests leave."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from support.forging import edit, make_it_pass, replace_bytes, update_digests

pytestmark = pytest.mark.guest

PLAN = """
    [workload]
    journal = "append-log"

    [matrix]
    mode = ["write", "fsync"]
    method = ["replay", "kill"]
    records = [2]

    [crash]
    checks = 1
    trials = 1

    [[exclude]]
    where = { mode = "write", method = "kill" }
"""


def lose_a_record(evidence):
    for observation in evidence["observations"]:
        observation["records"] = []


def test_verify_accepts_a_real_run_and_no_edit_of_it(testbed, cli):
    run = testbed.run(PLAN)
    assert [cell["verdict"] for cell in run.cells] == ["fail", "pass", "pass"]
    assert f"testbed inspect {run.folder} v1" in run.stderr
    assert (run.folder / "report.html").read_text().count("The whole run") >= 2
    assert cli("compare", run.folder, run.folder).stdout == "pass: no change\n"
    lossy, safe, killed = (f"cells/{cell['name']}" for cell in run.cells)
    for number, (change, status) in enumerate(
        [
            (lambda folder: None, 0),
            (lambda folder: make_it_pass(folder, 0), 1),
            (lambda folder: edit(folder / safe / "evidence.json", lose_a_record), 1),
            (lambda folder: edit(folder / killed / "evidence.json", lose_a_record), 1),
            (lambda folder: replace_bytes(folder / lossy / "run.trace", b'"r2"', b'"r9"'), 1),
            (lambda folder: drop_a_cell(folder, lossy), 1),
        ]
    ):
        change(copy := shutil.copytree(run.folder, testbed.folder / f"copy-{number}"))
        assert cli("verify", copy).status == status, number
        update_digests(copy)
        assert cli("verify", copy).status == status, number


def drop_a_cell(folder, cell):
    shutil.rmtree(folder / cell)
    edit(folder / "result.json", lambda run: run.update(cells=run["cells"][1:], verdict="pass"))


def test_the_fixture_returns_results_and_fails_with_the_explanation(testbed):
    testbed.write("suite/log.toml", PLAN)
    testbed.write(
        "suite/test_log.py",
        """
        import testbed

        def test_safe(powerloss):
            run = powerloss.run("log.toml", only={"mode": "fsync", "method": "kill"}, jobs=1)
            assert isinstance(run, testbed.RunResult) and run == testbed.read_result(powerloss.folder)
            assert [record.key for record in run.cells[0].records][:1] == ["r1"]

        def test_lossy(powerloss):
            powerloss.run("log.toml", only={"mode": "write"}, jobs=1)

        def test_too_late(powerloss):
            assert powerloss.run("log.toml", deadline="0.01s", check=False).verdict == "inconclusive"
            powerloss.run("log.toml", deadline="0.01s")
        """,
    )
    command = [sys.executable, "-m", "pytest", "suite", "--powerloss-out=kept"]
    done = subprocess.run(
        command, cwd=testbed.folder, env=testbed.environment, capture_output=True, text=True
    )
    assert "2 failed, 1 passed" in done.stdout, done.stdout
    (folder,) = (testbed.folder / "kept").glob("test_lossy-*")
    violation = json.loads((folder / "result.json").read_text())["cells"][0]["violations"][0]
    assert violation["cause"] == "file-not-synced"
    assert violation["explanation"] in done.stdout
    assert f"testbed inspect {folder} v1" in done.stdout
    assert "inconclusive: the deadline passed" in done.stdout


def test_an_imported_archive_and_qemu_are_enough(testbed):
    plan = testbed.write("plan.toml", PLAN)
    assert testbed("image", "export", plan, "images.tar").status == 0
    tools = testbed.folder / "tools"
    tools.mkdir()
    for name in ("qemu-system-x86_64", "rm"):
        (tools / name).symlink_to(shutil.which(name))
    testbed.environment |= {"TESTBED_CACHE": str(testbed.folder / "cache"), "PATH": str(tools)}
    flags = ["--only", "mode=fsync", "--only", "method=kill"]
    assert testbed.run(plan, *flags).status == 3  # the control: nothing can be built here
    assert testbed("image", "import", "images.tar").status == 0
    os.unlink(testbed.folder / "images.tar")
    run = testbed.run(plan, *flags)
    shutil.rmtree(testbed.folder / "cache")
    assert run.status == 0, run.stderr
