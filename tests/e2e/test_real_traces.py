"""Logs of real filesystems: from the kernel's target, from qemu-io, and exported from a run."""

import hashlib
import shutil
import subprocess

import pytest
from support.driving import WORKLOADS, kinds
from support.logs import FUA, MARK, entries_of, qemu_io, replayed

from testbed.base.cancellation import Cancellation
from testbed.disk.crash_state_disk import CrashStateDisk
from testbed.disk.crash_states import CrashState
from testbed.image import payload
from testbed.runner import plans
from testbed.store.cell_folder import CellFolder
from testbed.vm.agent.command import Command
from testbed.vm.launcher import Launcher

pytestmark = pytest.mark.guest

SIZE = 32 << 20


def logged_by_the_kernel(folder):
    """Leaves `log` and `final.img` in the folder."""
    tables = {"workload": {"run": "true", "recover": "true"}, "disk": {"size": SIZE}}
    (cell,) = plans.cells_of(tables, folder)
    payload.pack_files(WORKLOADS, ["dm_workload.py"], folder / "files.tar", leave_out=folder)
    printed = bytearray()
    with Launcher(cell, [folder / "files.tar"], Cancellation()).start() as guest:
        running = guest.start(Command("python3 /files/dm_workload.py", on_stdout=printed.extend))
        assert running.wait(600)
        running.end()
    assert running.status == 0, running.errors
    subprocess.run(["tar", "-xz"], input=printed, cwd=folder, check=True)


@pytest.mark.long
def test_logs_of_the_real_producers_are_explored(testbed, tmp_path):
    logged_by_the_kernel(tmp_path)
    log, final = (tmp_path / "log").read_bytes(), (tmp_path / "final.img").read_bytes()
    assert any(flags & FUA for _, flags, _ in entries_of(log))
    (tmp_path / "blank.img").write_bytes(bytes(SIZE))
    words = "trace", "import", "log", "--base", "blank.img"
    assert testbed(*words, "--start-mark", "mkfs", "--out", "plan/kernel").status == 0
    assert testbed(*words, "--out", "plan/before-mkfs").status == 0
    model = CellFolder(tmp_path / "plan/kernel").crash_model("run")
    assert CrashStateDisk(model, CrashState(model.last_cut)).read(0, SIZE) == final

    # QEMU's logs have no marks. One writes to free space; the other wipes the superblock, and puts it back.
    (tmp_path / "superblock").write_bytes(final[:4096])
    for name, commands in {
        "harmless": ["write -P 1 31M 8k"],
        "wiping": ["write -z 0 4k", "flush", f"write -s {tmp_path / 'superblock'} 0 4k"],
    }.items():
        qemu_io(
            shutil.copy(tmp_path / "final.img", tmp_path / "disk.img"), tmp_path / f"{name}.log", commands
        )
        made = testbed("trace", "import", f"{name}.log", "--base", "final.img", "--out", f"plan/{name}")
        assert made.status == 0

    plan = testbed.write(
        "plan/plan.toml",
        """
        [workload]
        trace = "{{ log }}"
        recover = 'for key in synced unsynced; do if [ -s $key ]; then echo $key $(cat $key); fi; done'
        [matrix]
        log = ["kernel", "before-mkfs", "harmless", "wiping"]
        [crash]
        checks = 5
        """,
    )
    # It is stopped at once, so that all it has to go on is its own folder.
    stopped = testbed.run(plan, "--deadline", "0s")
    shutil.rmtree(tmp_path / "plan")
    run = testbed("run", "--resume", stopped.folder, "--json", "--jobs", 1)
    (violation,) = run.cell(log="kernel")["violations"]
    assert (violation["kind"], violation["key"], violation["confirmed"]) == ("lost", "unsynced", True)
    assert run.cell(log="before-mkfs")["verdict"] == "inconclusive"
    assert "--start-mark" in run.cell(log="before-mkfs")["notes"][0]
    assert run.cell(log="harmless")["verdict"] == "pass"
    assert kinds(run.cell(log="wiping")) == {"unmountable"}
    assert testbed("verify", stopped.folder).status == 0
    assert testbed("inspect", stopped.folder, violation["id"]).status == 1


def test_a_full_replay_of_an_exported_run_is_the_disk_that_the_guest_read(testbed, tmp_path):
    run = testbed.run(
        """
        [workload]
        setup = "seq 9000 > old"
        run = '''
        set -e
        seq 20000 > new && sync new && rm old && sync . && fstrim /data && mark ack new
        mount -o remount,ro /data
        mark point $(dd if=$(findmnt -no SOURCE /data) iflag=direct bs=1M | md5sum | cut -c-32)
        '''
        recover = "if [ -e new ]; then echo new; fi"
        [disk]
        size = "32MiB"
        [crash]
        schedules = "quiet"
        checks = 0
        """
    )
    assert run.status == 0, run.stderr
    assert testbed("trace", "export", run.folder, "--out", "out").status == 0
    log, base = ((tmp_path / "out" / name).read_bytes() for name in ("writes.log", "base.img"))
    digests = {data.decode() for _, flags, data in entries_of(log) if flags == MARK}
    assert hashlib.md5(replayed(log, base)).hexdigest() in digests
    assert hashlib.md5(base).hexdigest() not in digests
