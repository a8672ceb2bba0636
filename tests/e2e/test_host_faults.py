"""When the testbed itself is hit, it retries or says `inconclusive`, and leaves nothing running."""

import json
import os
import signal
import time
from pathlib import Path

import pytest
from support.driving import classes
from support.watching import children, is_running, qemus, until

from testbed.base.cancellation import Cancellation
from testbed.errors import GuestLost
from testbed.runner import plans
from testbed.vm import systems
from testbed.vm.guest import Guest
from testbed.vm.hypervisor import accelerator
from testbed.vm.hypervisor.qemu import Qemu
from testbed.vm.machine import Disk, KernelBoot, Machine

pytestmark = pytest.mark.guest

# The first cell is quick; the second never ends.
TWO_CELLS = """
    matrix = { filesystem = "xfs", pause = [0, 1000] }
    workload = { run = ": > k; sync .; mark ack k v; sleep $PAUSE", recover = "[ ! -e k ] || echo k v" }
    """


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_qemu_outlives_the_command(testbed, number):
    plan, out = testbed.write("plan.toml", TWO_CELLS), testbed.folder / "out"
    with testbed.start("run", plan, "--json", "--out", out, "--jobs", 1) as process:
        until(lambda: list(out.glob("cells/002*/run.trace")))
        started, (qemu,) = children(process.pid), qemus(process.pid)
        scratch = Path(os.readlink(f"/proc/{qemu}/fd/1")).parent
        process.send_signal(number)
        stdout, _ = process.communicate(timeout=120)
    until(lambda: not any(map(is_running, started)) and not scratch.exists())
    assert json.loads(next(out.glob("cells/001*/result.json")).read_text())["verdict"] == "pass"
    if number == signal.SIGINT:
        assert process.returncode == 130
        assert [cell["verdict"] for cell in json.loads(stdout)["cells"]] == ["pass", "inconclusive"]


def test_a_deadline_still_writes_the_results(testbed):
    run = testbed.run(TWO_CELLS, "--only", "pause=1000", "--deadline", "3s")
    assert run.status == 3
    assert "deadline" in run.cells[0]["reason"]
    assert json.loads((run.folder / "result.json").read_text()) == run.json


def test_a_qemu_killed_in_mid_capture_and_mid_check_is_replaced(testbed):
    plan = testbed.write(
        "plan.toml", 'workload.journal = "append-log"\nmatrix.records = 2\ncrash.checks = 999'
    )
    out = testbed.folder / "out"
    with testbed.start("run", plan, "--json", "--out", out, "--jobs", 1) as process:
        for sign in ("run.trace", "run.disk"):
            until(lambda: list(out.glob(f"cells/*/{sign}")))  # noqa: B023
            time.sleep(0.5 if sign == "run.disk" else 0)
            os.kill(until(lambda: qemus(process.pid))[0], signal.SIGKILL)
        stdout, stderr = process.communicate(timeout=600)
    assert process.returncode == 0, stderr
    assert classes(json.loads(stdout)["cells"][0]) == {"durable"}
    assert next(out.glob("cells/*/guest.log")).read_text().count("killed by signal 9") == 2


@pytest.fixture
def kernel():
    cell = plans.load("quickstart").cells[0]
    return systems.images(cell, Cancellation())[1].folder / "kernel"


def test_a_failed_boot_shows_the_end_of_the_console(kernel, tmp_path):
    (tmp_path / "initramfs").write_bytes(bytes(512))
    boot = KernelBoot(kernel, tmp_path / "initramfs", (), False)
    machine = Machine(boot, 256 << 20, 1, (Disk(number=0, size=1 << 20, sector=4096),), "tcg")
    with pytest.raises(GuestLost, match=r"(?s)console ends:.*Unable to mount root"):
        Guest(Qemu(), machine, Cancellation())


def test_an_accelerator_counts_as_working_only_if_a_kernel_runs_under_it(kernel):
    assert accelerator.why_no_boot(kernel, "tcg", 60, Cancellation()) is None
    assert "silent" in accelerator.why_no_boot(kernel, "tcg", 0.01, Cancellation())
    assert "nonesuch" in accelerator.why_no_boot(kernel, "nonesuch", 60, Cancellation())
