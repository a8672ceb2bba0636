import json
import signal
import subprocess
import sys

import pytest
from support.watching import is_running, until

# Builds one entry. It notes each build, and with "die" is killed halfway through.
BUILDER = """
import os, sys, time
from testbed.image import cache
from testbed.base.cancellation import Cancellation

def build(folder):
    with open("builds", "a") as log:
        log.write("x")
    (folder / "image").write_text("half")
    if "die" in sys.argv:
        os.kill(os.getpid(), 9)
    time.sleep(0.3)
    (folder / "image").write_text("whole")
    return {}

print((cache.obtain("root", {"key": 1}, "toy image", build, Cancellation()).folder / "image").read_text(), flush=True)
sys.stdin.read()
"""


@pytest.fixture
def builder(testbed):
    testbed.environment["TESTBED_CACHE"] = str(testbed.folder / "cache")

    def start(*words):
        command = [sys.executable, "-c", BUILDER, *words]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, cwd=testbed.folder, env=testbed.environment, **pipes)

    return start


def test_an_entry_is_built_once_despite_a_race_and_again_if_damaged(testbed, builder):
    assert builder("die").communicate()[0] == ""
    assert [racer.communicate()[0] for racer in [builder(), builder()]] == ["whole\n", "whole\n"]
    assert (testbed.folder / "builds").read_text() == "xx"
    next(testbed.folder.glob("cache/root/*/image")).write_text("wh0le")
    assert builder().communicate()[0] == "whole\n"


def test_prune_spares_what_is_recent_or_in_use(cli, testbed, builder, monkeypatch):
    monkeypatch.setenv("TESTBED_CACHE", testbed.environment["TESTBED_CACHE"])
    with builder() as user:
        user.stdout.readline()
        assert "kept 1 in use" in cli("image", "prune", "--all").stdout
    cli("image", "prune")
    assert "toy image" in cli("image", "list").stdout
    cli("image", "prune", "--all")
    assert "toy image" not in cli("image", "list").stdout


@pytest.mark.guest
def test_editing_a_workload_file_builds_nothing(testbed):
    plan = """
        guest.files = "value"
        matrix.filesystem = "xfs"
        workload = { run = "cp /files/value k; sync; mark ack k $(cat k)", recover = "[ ! -s k ] || echo k $(cat k)" }
        crash.checks = 0
        """
    for value in ("one", "two"):
        testbed.write("value", value)
        run = testbed.run(plan)
        assert run.cells[0]["records"][0]["value"] == value
    assert "(once" not in run.stderr


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 130), (signal.SIGKILL, -9)]
)
def test_a_signal_in_mid_build_leaves_no_tool_running_and_no_entry(testbed, number, status):
    testbed.write("bin/apt-get", f"#!/bin/sh\necho $$ > {testbed.folder}/pid\nexec sleep 1000").chmod(0o755)
    testbed.environment["PATH"] = f"{testbed.folder}/bin:{testbed.environment['PATH']}"
    testbed.environment["TESTBED_CACHE"] = str(testbed.folder / "cache")
    pid = testbed.write("pid", "")
    with testbed.start("run", "quickstart", "--json") as process:
        tool = int(until(pid.read_text, process))
        process.send_signal(number)
        stdout, _ = process.communicate(timeout=120)
    assert process.returncode == status
    assert status == -9 or json.loads(stdout)["verdict"] == "inconclusive"
    until(lambda: not is_running(tool), seconds=60)
    assert not list(testbed.folder.glob("cache/*/*/entry.json"))
