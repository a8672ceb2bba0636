"""The promise `clean`, `repair = true`, and what each filesystem's own checker really says."""

from pathlib import Path

import pytest
from support.direct import use
from support.driving import classes, kinds

from testbed.base.cancellation import Cancellation
from testbed.check import fsck
from testbed.disk.overlay import Overlay, extents
from testbed.disk.recorder import Recorder
from testbed.errors import Inconclusive
from testbed.plan.tables.filesystems import FILESYSTEMS, Filesystem, FilesystemTraits
from testbed.runner.plans import cells_of
from testbed.vm.agent.command import Command
from testbed.vm.guest import STEP_SECONDS
from testbed.vm.launcher import Launcher

pytestmark = pytest.mark.guest


def launcher_for(name):
    tables = {"workload": {"run": "true", "recover": "true"}, "matrix": {"filesystem": name}}
    return Launcher(*cells_of(tables, Path()), [], Cancellation())


@pytest.fixture(scope="module")
def guest():
    with launcher_for("ext4").start() as started:
        yield started


def printed_by(guest, line):
    running = guest.start(Command(line))
    running.wait(STEP_SECONDS)
    running.end()
    assert running.status == 0, running.output
    return running.output


def crashed_after(line, guest, filesystem, folder):
    use(guest, filesystem.type, repair=filesystem.repair)
    disk = Recorder(launcher_for(filesystem.type).formatted(guest))
    guest.stack.insert(disk)
    assert guest.stack.mount() is None
    disk.start(folder / "trace")
    printed_by(guest, line)
    crashed = disk.stop()
    guest.stack.release()
    return Overlay.over(crashed)


def spoil_the_name(disk):
    for offset, data in extents(disk, disk.used(range(disk.size // disk.sector))):
        for encoding in ("ascii", "utf-16-le"):
            data = data.replace("VICTIM".encode(encoding), "VI/TIM".encode(encoding))
        disk.write(offset, data)


@pytest.mark.parametrize("name", [name for name, traits in FILESYSTEMS.items() if traits.check])
def test_a_checker_reports_damage_and_not_a_mere_crash(guest, name, tmp_path):
    filesystem = Filesystem(type=name)
    disk = crashed_after("echo kept > VICTIM && sync", guest, filesystem, tmp_path)
    guest.stack.insert(disk)
    assert guest.stack.mount() is None
    guest.stack.release()
    assert fsck.damage(guest, STEP_SECONDS) is None
    spoil_the_name(disk)
    assert fsck.damage(guest, STEP_SECONDS)


@pytest.mark.parametrize("name", ["ext3", "xfs", "btrfs", "f2fs", "vfat", "exfat"])
def test_a_repair_keeps_a_file_that_was_fsynced(guest, name, tmp_path):
    filesystem = Filesystem(type=name, repair=True)
    guest.stack.insert(crashed_after("echo kept > f && sync f .", guest, filesystem, tmp_path))
    fsck.repair(guest, STEP_SECONDS)
    assert guest.stack.mount() is None
    found = printed_by(guest, "cat f || true")
    guest.stack.release()
    assert (found, fsck.damage(guest, STEP_SECONDS)) == ("kept", None)


def test_a_missing_checker_is_not_taken_for_a_verdict(guest, monkeypatch):
    use(guest, "ext4", repair=True)
    monkeypatch.setitem(FILESYSTEMS, "ext4", FilesystemTraits("", "no-such-fsck -n", "no-such-fsck -y", 0))
    for step in (fsck.damage, fsck.repair):
        with pytest.raises(Inconclusive, match="cannot run `no-such-fsck"):
            step(guest, STEP_SECONDS)


def test_without_a_journal_only_repair_keeps_a_filesystem_clean(testbed):
    run = testbed.run("""
        [workload]
        run = "mark begin a; : > a; sync; mark ack a"
        recover = "if [ -e a ]; then echo a; fi"

        [filesystems]
        plain = { type = "ext2", mkfs = "-N 128" }  # few inodes, for a quick fsck
        repaired = { type = "ext2", mkfs = "-N 128", repair = true }

        [matrix]
        filesystem = ["plain", "repaired"]

        [crash]
        schedules = "quiet"
        restart = false
        checks = 4

        [gate]
        promises = ["durable", "clean"]
    """)
    plain, repaired = run.cells
    assert kinds(plain) == {"unclean"}
    assert (
        "Filesystem still has errors"
        in next(v for v in plain["violations"] if v["kind"] == "unclean")["detail"]
    )
    assert (repaired["verdict"], classes(repaired)) == ("pass", {"durable"})
