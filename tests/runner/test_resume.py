import json
import shutil
import signal

import pytest
from support.watching import until

from testbed.store.folder import RunFolder

PLAN = """
    [guest]
    files = ["app.sh"]
    [workload]
    run = "sh /files/app.sh"
    recover = "if [ -s file ]; then echo file $(cat file); fi"
    [matrix]
    filesystem = ["xfs"]
    sync = ["sync file .", "true", "sync"]
    [crash]
    checks = 2
    restart = false
    """
APP = "echo one > file && $SYNC && mark ack file one"


def files_of(folder):
    return {path.name: (path.stat().st_mtime_ns, path.read_bytes()) for path in folder.iterdir()}


@pytest.mark.guest
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL], ids=["interrupted", "killed"])
def test_a_stopped_run_goes_on_with_its_plan_gone_and_repeats_no_finished_cell(testbed, tmp_path, stop):
    testbed.write("plan/app.sh", APP)
    plan, out = testbed.write("plan/plan.toml", PLAN), tmp_path / "out"
    with testbed.start("run", plan, "--out", out, "--jobs", 1) as process:
        try:
            until(lambda: list(out.glob("cells/002-*/cell.json")), process)
            process.send_signal(stop)
            process.communicate(timeout=300)
        finally:
            process.kill()
    assert process.returncode == (130 if stop == signal.SIGINT else -stop)
    (first,) = out.glob("cells/001-*")
    before = files_of(first)
    shutil.rmtree(tmp_path / "plan")

    run = testbed("run", "--resume", out, "--json", "--jobs", 1)
    assert "1 of 3 cells are finished" in run.stderr
    assert (run.status, [cell["verdict"] for cell in run.cells]) == (1, ["pass", "fail", "pass"])
    assert files_of(first) == before
    assert testbed("verify", out).status == 0

    again = testbed("run", "--resume", out, "--json")
    assert "3 of 3 cells are finished" in again.stderr
    assert (again.status, again.json) == (1, run.json)


@pytest.fixture
def stopped(testbed):
    """A run whose deadline passed before any guest started."""
    testbed.write("app.sh", APP)
    testbed.environment["TESTBED_CACHE"] = str(testbed.folder / "cache")
    run = testbed.run(PLAN, "--deadline", "0s")
    assert run.status == 3
    return run.folder


def test_what_cannot_be_resumed_is_refused_and_left_as_it_is(cli, testbed, stopped):
    def refusal(*words):
        run = cli("run", "--resume", *words)
        assert run.status == 2
        return run.stderr

    result = (stopped / "result.json").read_bytes()
    assert "has no agenda.json" in refusal(testbed.folder)
    assert "Give no PLAN" in refusal(stopped, "quickstart")
    with RunFolder(stopped).locked():
        assert "another run is writing" in refusal(stopped)
    agenda = json.loads((stopped / "agenda.json").read_text())
    agenda["context"]["testbed"] = "9.0.0"
    (stopped / "agenda.json").write_text(json.dumps(agenda))
    assert "release 9.0.0 started" in refusal(stopped)
    next(stopped.glob("files/*.tar")).write_bytes(b"edited")
    assert "was changed" in refusal(stopped)
    assert (stopped / "result.json").read_bytes() == result
