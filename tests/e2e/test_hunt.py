"""Generated workloads on real filesystems."""

import json
import signal

import pytest
from support.driving import kinds
from support.watching import until

from testbed.hunt.generators import exhaustive_sequence

pytestmark = pytest.mark.guest


def plan(filesystems, crash, generate="random"):
    return f'workload.generate = "{generate}"\nmatrix.filesystem = {filesystems}\ncrash.{crash}\n'


def stored(folder):
    return [json.loads(path.read_text()) for path in folder.glob("cells/*/hunt.json")]


def test_a_filesystem_that_never_flushes_is_caught_and_its_reproducer_fails(testbed):
    run = testbed.run(plan(["ext4", "ext4:nobarrier"], "checks = 20"), all_schedules=True)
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
