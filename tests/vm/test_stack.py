"""A guest's test disks: each has its own device, and none is swapped while anything still uses it."""

import time

import pytest
from support.direct import cell_of, started, status_of, use

from testbed.base.cancellation import Cancellation
from testbed.base.limits import MiB
from testbed.disk.overlay import Overlay
from testbed.disk.recorder import Recorder
from testbed.errors import Cancelled, GuestLost, Inconclusive
from testbed.vm import launcher as launching
from testbed.vm.agent.command import Command

pytestmark = pytest.mark.guest

IMAGE = "modprobe loop && dd if=/dev/zero of='an image' bs=1M count=4 && chmod 600 'an image'"
LOOP = f"{IMAGE} && loop=$(losetup --find --show 'an image')"
# The ioctls of `dmsetup create mapped`, which the image lacks.
MAP = """python3 - $loop <<'END'
import fcntl, struct, sys
table = struct.pack("QQiI16s", 0, 2048, 0, 0, b"linear") + f"{sys.argv[1]} 0".encode()
for request, targets in ((3, 0), (9, 1), (6, 0)):
    header = struct.pack("3I3I4xI8xQ128s", 4, 0, 0, 4096, 312, targets, 0, 0, b"mapped")
    message = bytearray((header.ljust(312, b"\\0") + table).ljust(4096, b"\\0"))
    fcntl.ioctl(open("/dev/mapper/control"), 0xC138FD00 | request, message)
END"""


def mount_empty_disk(launcher, guest):
    use(guest, "ext4")
    guest.stack.insert(launcher.formatted(guest))
    assert guest.stack.mount() is None


@pytest.mark.parametrize("hypervisor", ["qemu", "libvirt"])
def test_the_writes_to_each_of_two_disks_reach_its_own_device(tmp_path, hypervisor):
    tables = {"disk": {"size": "16MiB"}, "disks": {"wal": {"path": "/wal", "size": "24MiB"}}}
    with started(tmp_path, {"hypervisor": hypervisor}, **tables) as (_, guest):
        disk = guest.stack.format()
        assert guest.stack.mount() is None
        assert status_of(guest, "echo for the first > file; echo for the second > /wal/file") == 0
        guest.stack.sync()
        contents = [disk.read(0, 16 * MiB), disk.read(16 * MiB, 24 * MiB)]
        assert [b"for the first" in content for content in contents] == [True, False]
        assert [b"for the second" in content for content in contents] == [False, True]
        guest.stack.release()
        disk.zero(16 * MiB, 24 * MiB)
        assert "the disk wal: mount:" in guest.stack.mount()


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with started(tmp_path_factory.mktemp("stack"), {}) as both:
        yield both


@pytest.mark.parametrize("kind", ["ext2", "ext4", "xfs", "btrfs", "f2fs"])
def test_a_commit_puts_a_new_name_on_the_disk(shared, tmp_path, kind):
    guest = shared[1]
    use(guest, kind)
    disk = guest.stack.format()
    guest.stack.insert(recorder := Recorder(disk))
    assert guest.stack.mount(hold_timers=True) is None
    guest.stack.sync()
    recorder.start(tmp_path / "trace")
    running = guest.start(Command("touch new"))
    assert running.wait(60)
    running.provoke(["commit"])
    running.await_provoked(60)
    crashed = recorder.stop()
    running.end()
    guest.stack.release()
    guest.stack.insert(Overlay.over(crashed))
    assert guest.stack.mount() is None
    status = status_of(guest, "test -e new")
    guest.stack.release()
    assert status == 0


@pytest.mark.parametrize(
    ("kind", "options", "flags"),
    [
        ("vfat", "sync", {"sync"}),
        ("btrfs", "dirsync,lazytime,noatime", {"dirsync", "lazytime"}),
        ("f2fs", "sync,async,ro,rw,dirsync", {"dirsync"}),
    ],
)
def test_the_flags_of_a_mount_are_not_passed_as_data(shared, kind, options, flags):
    guest = shared[1]
    use(guest, kind, mount=options)
    guest.stack.format()
    assert guest.stack.mount() is None
    shown = set(guest.tool(["findmnt", "-no", "OPTIONS", "/run/testbed/data"])[1].split(","))
    guest.stack.release()
    assert flags <= shown and ("sync" in shown) == ("sync" in flags) and "rw" in shown


@pytest.mark.parametrize(
    "line",
    [
        pytest.param(LOOP, id="loop on a file"),
        pytest.param(
            "modprobe loop && touch file && losetup --find $(findmnt -no SOURCE /data)", id="loop on the disk"
        ),
        pytest.param(
            f"{LOOP} && mkfs.ext2 -q $loop && mount $loop /mnt && echo > /mnt/file", id="mount on a loop"
        ),
        pytest.param(f"{IMAGE} && mkswap 'an image' && swapon 'an image'", id="swap file"),
        pytest.param(f"{LOOP} && mkswap $loop && swapon $loop", id="swap on a loop"),
    ],
)
def test_what_a_command_leaves_on_the_disk_is_removed(shared, line):
    launcher, guest = shared
    mount_empty_disk(launcher, guest)
    assert status_of(guest, line) == 0
    guest.stack.release()
    assert guest.tool(["sh", "-c", "losetup --list; swapon --show"]) == (0, "")
    mount_empty_disk(launcher, guest)
    assert guest.tool(["ls", "/run/testbed/data"]) == (0, "lost+found")
    guest.stack.release()


def test_a_holder_that_stays_is_named_at_once_and_the_guest_takes_no_other_disk(tmp_path):
    with started(tmp_path, {}) as (launcher, guest):
        mount_empty_disk(launcher, guest)
        assert status_of(guest, f"{LOOP} && modprobe dm-mod && {MAP}") == 0
        began = time.monotonic()
        with pytest.raises(Inconclusive, match=r"device-mapper device mapped \(`dmsetup remove`\)"):
            guest.stack.release()
        assert time.monotonic() - began < 15
        with pytest.raises(GuestLost, match="not released"):
            mount_empty_disk(launcher, guest)


@pytest.mark.parametrize(
    "wait",
    [lambda guest: guest.tool(["sleep", "2"]), lambda guest: guest.start(Command("sleep 2")).wait(60)],
    ids=["request", "command"],
)
def test_a_guest_that_was_cancelled_in_an_exchange_refuses_further_use(tmp_path, wait):
    cancellation = Cancellation()
    launcher = launching.Launcher(cell_of(tmp_path, {}), [], cancellation)
    with launcher.start() as guest:
        disk = launcher.formatted(guest)
        cancellation.interrupted.set()
        with pytest.raises(Cancelled):
            wait(guest)
        cancellation.interrupted.clear()
        for step in (
            guest.stack.release,
            lambda: guest.stack.insert(disk),
            lambda: guest.start(Command("true")),
        ):
            with pytest.raises(GuestLost, match="abandoned"):
                step()


def test_a_plan_whose_commands_all_leave_loop_devices_is_judged(testbed):
    run = testbed.run(f"""
        [workload]
        setup = "{LOOP}"
        run = "losetup --find 'an image' && mark begin a 1 && echo a 1 > file && sync file . && mark ack a 1"
        recover = "modprobe loop && losetup --find 'an image' && {{ cat file 2>/dev/null; true; }}"
    """)
    assert run.status == 0, run.stdout
