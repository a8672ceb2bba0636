"""What the commands that read a run do with something else."""

import os
import shutil

import pytest
from support import made
from support.forging import edit

READERS = ["report {}", "compare {} {}", "inspect {} v1", "verify {}", "trace show {}"]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    path = tmp_path_factory.mktemp("input") / "run"
    made.make(path, ["lossy"])
    return path


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "run")


@pytest.mark.parametrize("command", READERS)
@pytest.mark.parametrize("path", ["absent", "empty", "run/plan.toml", "run/plan.toml/below"])
def test_what_is_no_run_is_bad_usage(cli, folder, tmp_path, command, path):
    (tmp_path / "empty").mkdir()
    run = cli(*command.replace("{}", path).split())
    assert (run.status, path in run.stderr) == (2, True), run
    assert any(step in run.stderr for step in ("Give ", "Copy it again", "Check the path")), run


def cut_short(path):
    path.write_bytes(path.read_bytes()[:200])


def miscount(path):
    edit(path, lambda run: run["cells"][0]["coverage"].update(states="many"))


@pytest.mark.parametrize("damage", [cut_short, miscount])
def test_a_damaged_result_is_named(cli, folder, damage):
    damage(folder / "result.json")
    for command, status in zip(READERS, (2, 2, 2, 1), strict=False):
        run = cli(*command.replace("{}", "run").split())
        assert run.status == status
        assert "result.json is not as the testbed wrote it" in run.stdout + run.stderr


def test_reading_a_run_writes_nothing_to_it(cli, folder):
    """Permissions would not stop root, so this looks at the times of change."""

    def stamps():
        return {path: path.stat().st_mtime_ns for path in (folder, *folder.rglob("*"))}

    for path in stamps():
        os.utime(path, (0, 0))
    for command in ("report run --format=html", "compare run run", "verify run", "trace show run"):
        assert cli(*command.split()).status == 0
    assert set(stamps().values()) == {0}
    (folder / "new").touch()
    assert set(stamps().values()) != {0}


@pytest.mark.parametrize(
    "command",
    [
        "report run",
        "report run --format=csv",
        "compare run run",
        "verify run",
        "trace show run",
        "try --plan true",
        "doctor",
    ],
)
def test_a_closed_pipe_is_no_failure(cli, folder, monkeypatch, command):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe, monkeypatch.context() as patch:
        patch.setattr("sys.stdout", pipe)
        run = cli(*command.split())
    assert (run.status, run.stderr) == (3, "")
