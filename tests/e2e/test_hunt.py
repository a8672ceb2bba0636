"""Generated workloads on real filesystems."""

import json
import signal
import tomllib

import pytest
from support.driving import kinds
from support.watching import until

from testbed.base.cancellation import Cancellation
from testbed.hunt.generators import exhaustive_sequence
from testbed.runner.plans import cells_of
from testbed.vm.launcher import Launcher

pytestmark = pytest.mark.guest


def plan(filesystems, crash, generate="random"):
    return f'workload.generate = "{generate}"\nmatrix.filesystem = {filesystems}\ncrash.{crash}\n'


def stored(folder):
    return [json.loads(path.read_text()) for path in folder.glob("cells/*/hunt.json")]


def test_a_filesystem_that_never_flushes_is_caught_and_its_reproducer_fails(testbed):
    run = testbed.run(plan(["ext4", "ext4:nobarrier"], "checks = 20"))
    control, caught = run.cells
    assert (control["verdict"], control["violations"], control["coverage"]["sequences"] > 1) == (
        "pass",
        [],
        True,
    )
    assert (caught["verdict"], kinds(caught)) == ("fail", {"lost"})
    assert len(caught["violations"][0]["steps"]) <= 4
    assert testbed("verify", run.folder).status == 0
    assert "os.sync()" in (run.folder / "report.html").read_text()

    reproducer = run.folder / caught["violations"][0]["reproducer"]
    assert testbed.run(reproducer).cell()["verdict"] == "fail"
    with_flushes = reproducer.read_text().replace('mount = "nobarrier"', 'mount = "barrier"')
    assert testbed.run(with_flushes).cell()["verdict"] == "pass"


@pytest.mark.long
def test_an_interrupted_hunt_goes_on_with_two_jobs_and_runs_each_sequence_once(testbed):
    testbed.write("plan.toml", plan(["btrfs"], "checks = 420", "exhaustive"))
    with testbed.start("run", "plan.toml", "--out", "run", "--jobs", 1) as process:
        until(lambda: any(one["sequences"] > 20 for one in stored(testbed.folder / "run")), process)
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=120)
    (before,) = stored(testbed.folder / "run")
    cell = testbed("run", "--resume", "run", "--jobs", 2, "--json").cell()
    (after,) = stored(testbed.folder / "run")
    assert before["sequences"] < after["sequences"] == cell["coverage"]["sequences"]
    numbers = [number for first, last in after["done"] for number in range(first, last + 1)]
    valid = [one for one in numbers if exhaustive_sequence(one, after["unsupported"])]
    assert len(valid) == after["sequences"]
    assert "Every sequence of up to 1 change was run." in cell["notes"]


@pytest.mark.long
def test_a_real_bug_is_found_and_its_script_shows_it_only_on_that_filesystem(testbed):
    kernel = 'kernels.old.package = "linux-image-6.12.43+deb12-amd64"\nmatrix.kernel = "old"\n'
    run = testbed.run(kernel + plan(["btrfs"], "checks = 100"))
    assert run.cell()["verdict"] == "fail"
    script = (run.folder / run.cell()["violations"][0]["reproducer"]).with_suffix(".sh").read_text()
    on_ext4 = script.replace("mkfs.btrfs -q -f", "mkfs.ext4 -q").replace("-t btrfs", "-t ext4")
    (cell,) = cells_of(tomllib.loads(kernel + plan(["btrfs"], "checks = 0")), testbed.folder)
    with Launcher(cell, [], Cancellation()).start() as guest:
        prepared = "modprobe loop; export TMPDIR=/run\n"
        results = [guest.tool(["sh", "-c", prepared + text]) for text in (script, on_ext4)]
    assert [(status, "the fault is there" in said) for status, said in results] == [(1, True), (0, False)], (
        results
    )
