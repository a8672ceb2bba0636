"""A real scheduler and real workers, on loopback, each with a cache of its own."""

import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import pytest
from support.driving import ROOT, classes, kinds
from support.watching import until

from testbed.base.cancellation import Cancellation
from testbed.base.progress import Progress
from testbed.errors import UsageError
from testbed.runner.cluster import connect

PLAN = """
    [guest]
    files = ["app.sh"]
    [workload]
    run = "sh /files/app.sh"
    recover = "if [ -s file ]; then echo file $(cat file); fi"
    [matrix]
    filesystem = ["xfs"]
    sync = ["sync file .", "true", "sync", "false"]
    [crash]
    checks = 4
    """
APP = "echo one > file && $SYNC && mark ack file one"
LOCAL = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"


@contextmanager
def dask(folder, *words):
    folder.mkdir()
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "TESTBED_CACHE": str(folder / "cache")}
    with (folder / "log").open("w") as log:
        command = [sys.executable, "-m", "dask", *map(str, words), *LOCAL]
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def address_in(path):
    try:
        return json.loads(path.read_text())["address"]
    except (OSError, ValueError):
        return None


def is_mid_cell(worker):
    return any(
        "run.trace" in files and "result.json" not in files for _, _, files in os.walk(worker / "scratch")
    )


def verdicts(cells):
    return [(c["params"], c["verdict"], kinds(c), classes(c), c["context"]["image"]) for c in cells]


@pytest.mark.guest
@pytest.mark.long
def test_a_cluster_that_loses_a_worker_gives_a_local_runs_verdicts(testbed, tmp_path):
    testbed.write("app.sh", APP)
    local = testbed.run(PLAN)
    assert [cell["verdict"] for cell in local.cells] == ["pass", "fail", "pass", "inconclusive"]
    with ExitStack() as stack:
        file = tmp_path / "scheduler.json"
        scheduler = stack.enter_context(
            dask(tmp_path / "s", "scheduler", "--port", 0, "--scheduler-file", file)
        )
        address = until(lambda: address_in(file), scheduler)
        words = "worker", address, "--nthreads", 1, "--no-nanny", "--local-directory", "scratch"
        workers = {path: stack.enter_context(dask(path, *words)) for path in (tmp_path / "a", tmp_path / "b")}
        for path, worker in workers.items():
            until(lambda path=path: "Registered to" in (path / "log").read_text(), worker)

        def start(*words):
            client = stack.enter_context(testbed.start("run", *words, "--cluster", address, "--json"))
            stack.callback(client.kill)
            return client, until(lambda: next(filter(is_mid_cell, workers), None), client)

        client, victim = start("plan.toml", "--out", "spread")
        workers.pop(victim).kill()
        stdout, stderr = client.communicate(timeout=1800)
        assert verdicts(json.loads(stdout)["cells"]) == verdicts(local.cells), stderr
        assert client.returncode == local.status == 1
        assert json.loads(stdout)["context"]["qemu"] == local.json["context"]["qemu"]
        assert testbed("verify", "spread").status == 0

        # An interrupt stops the worker's cell too: this one would hold its only thread for ever.
        testbed.write("endless.toml", '[workload]\nrun = "sleep 1d"\nrecover = "true"\nrun_timeout = "9h"')
        client, survivor = start("endless.toml", "--out", "stopped")
        client.send_signal(signal.SIGINT)
        client.communicate(timeout=300)
        assert client.returncode == 130
        assert list(tmp_path.glob("stopped/cells/*/unfinished"))
        until(lambda: not list(survivor.glob("scratch/**/run.trace")), workers[survivor])


def test_without_the_extra_it_says_how_to_get_it(testbed):
    testbed.write("hidden/distributed.py", "raise ImportError('not installed')")
    testbed.environment["PYTHONPATH"] += f":{testbed.folder / 'hidden'}"
    run = testbed("run", "quickstart", "--cluster", "tcp://127.0.0.1:0")
    assert (run.status, "powerloss-testbed[cluster]" in run.stderr) == (2, True)
    assert not (testbed.folder / "results").exists()


@pytest.mark.parametrize(
    ("address", "cause"),
    [("", "needs a scheduler's address"), ("nonsense://127.0.0.1:0", "unknown address scheme")],
)
def test_an_address_that_names_no_scheduler_is_refused(address, cause):
    with pytest.raises(UsageError, match=cause):
        connect(address, Cancellation(), Progress())


@pytest.fixture
def two_workers(tmp_path):
    """The address of their scheduler."""
    with ExitStack() as stack:
        file = tmp_path / "scheduler.json"
        scheduler = stack.enter_context(
            dask(tmp_path / "s", "scheduler", "--port", 0, "--scheduler-file", file)
        )
        address = until(lambda: address_in(file), scheduler)
        for path in (tmp_path / "a", tmp_path / "b"):
            worker = stack.enter_context(dask(path, "worker", address, "--nthreads", 1, "--no-nanny"))
            until(lambda path=path: "Registered to" in (path / "log").read_text(), worker)
        yield address


@pytest.mark.guest
@pytest.mark.long
def test_workers_share_the_sequences_of_a_generated_workload(testbed, tmp_path, two_workers):
    plan = 'workload.generate = "random"\nmatrix.filesystem = "ext4:nobarrier"\ncrash.budget = "2m"\n'
    run = testbed.run(plan, "--cluster", two_workers)
    assert (kinds(run.cell()), run.cell()["coverage"]["sequences"] > 20) == ({"lost"}, True)
    assert all((tmp_path / name / "cache").exists() for name in "ab")
    assert (run.folder / run.cell()["violations"][0]["reproducer"]).exists()
    assert testbed("verify", run.folder).status == 0


@pytest.mark.guest
@pytest.mark.long
@pytest.mark.first_life
def test_workers_search_sequences_of_operations_and_the_evidence_comes_back(testbed, two_workers):
    testbed.write("put.sh", "echo $KEY >> log; [ $(wc -l < log) = 70 ] || sync log")
    plan = """
        guest.files = ["put.sh"]
        [workload]
        setup = "touch log"
        state = "grep -ac ^k log; true"
        operations.put = "sh /files/put.sh; [ $(wc -l < log) != 70 ] || touch full"
    """
    run = testbed.run(plan, "--cluster", two_workers)
    assert (kinds(run.cell()), len(run.cell()["operations"]["reproducer"])) == ({"lost"}, 70)
    assert testbed("verify", run.folder).status == 0
    assert testbed("inspect", run.folder, "v1").status == 1
