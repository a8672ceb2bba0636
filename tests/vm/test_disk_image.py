"""A user's own bootable disk, reached over SSH."""

import socket
import subprocess

import pytest
from support.direct import cell_of, started, status_of
from support.driving import classes, kinds

from testbed.base.cancellation import Cancellation
from testbed.base.files import sha256
from testbed.errors import UsageError
from testbed.vm.hypervisor import qemu
from testbed.vm.launcher import Launcher

pytestmark = pytest.mark.first_life
# Only a lock file may be looked for outside the test disk. If it were carried over, no cell would lose the record.
PLAN = """
[guest]
image = "{shipped}/disk.raw"
ssh = {{ key = "{shipped}/key", host_key = "{shipped}/host.pub" }}
[workload]
setup = "grep 'own partition' /opt/note"
run = "echo a 1 > /opt/carried.lock; mark begin a 1; echo a 1 > file; $SYNC; mark ack a 1"
recover = "cat /opt/carried.lock file 2>/dev/null; true"
[matrix]
method = ["replay", "reset", "kill"]
sync = ["true", "sync file ."]
[crash]
checks = 0
trials = 1
[[exclude]]
where = {{ method = ["reset", "kill"], sync = "sync file ." }}
"""
# QEMU's name, inside the guest, for the host's loopback.
CALL_THE_HOST = "import socket, sys; socket.create_connection(('10.0.2.2', int(sys.argv[1])), 5)"


def table(shipped, **ssh):
    login = {"key": f"{shipped}/key", "host_key": f"{shipped}/host.pub", **ssh}
    return {"image": f"{shipped}/disk.raw", "ssh": login}


@pytest.fixture
def stranger(tmp_path):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / "stranger"], check=True)
    return tmp_path / "stranger"


@pytest.mark.guest
@pytest.mark.parametrize("method", ["replay", pytest.param("reset", marks=pytest.mark.long)])
def test_every_method_works_and_the_image_is_untouched(testbed, shipped, method):
    digest = sha256(shipped / "disk.raw")
    run = testbed.run(PLAN.format(shipped=shipped), f"--only=method={method}", "--only=method=kill")
    cell = run.cell(method=method, sync="true")
    assert (kinds(cell), classes(cell)) == ({"lost"}, {"unsynced"}), cell["reason"]
    assert {other["verdict"] for other in run.cells if other != cell} == {"pass"}
    context = run.cells[0]["context"]
    assert "cloud" in context["kernel"]
    assert context["image"] == digest == sha256(shipped / "disk.raw")
    secret = (shipped / "key").read_bytes().split(b"\n")[2]
    assert not any(secret in path.read_bytes() for path in run.folder.rglob("*") if path.is_file())


@pytest.mark.guest
def test_a_wrong_host_key_is_refused(tmp_path, shipped, stranger):
    real = subprocess.check_output(["ssh-keygen", "-lf", shipped / "host.pub"], text=True).split()[1]
    launcher = Launcher(cell_of(tmp_path, table(shipped, host_key=f"{stranger}.pub")), [], Cancellation())
    with pytest.raises(UsageError, match="the plan pins") as refusal:
        launcher.start()
    assert real in str(refusal.value)


@pytest.mark.guest
def test_a_wrong_login_is_refused(tmp_path, shipped, stranger):
    launcher = Launcher(cell_of(tmp_path, table(shipped, key=str(stranger))), [], Cancellation())
    with pytest.raises(UsageError, match=r"refused .* for the user 'root'"):
        launcher.start()


@pytest.mark.guest
@pytest.mark.parametrize("restricted", [True, False])
def test_the_guest_reaches_nothing(tmp_path, shipped, monkeypatch, restricted):
    launcher = Launcher(cell_of(tmp_path, table(shipped)), [], Cancellation())
    assert launcher.image_digest  # so the saved guest is made as users' are
    if not restricted:  # the control: it is this option that stops the call
        monkeypatch.setattr(qemu, "NETWORK", qemu.NETWORK.replace("restrict=on", "restrict=off"))
    with socket.create_server(("127.0.0.1", 0)) as ours, launcher.start() as guest:
        status, output = guest.tool(["python3", "-c", CALL_THE_HOST, str(ours.getsockname()[1])])
        assert (status != 0) == restricted, output


@pytest.mark.guest
@pytest.mark.long
def test_libvirt_boots_a_qcow2_for_a_user_with_sudo(tmp_path, shipped):
    image = shipped / "disk.qcow2"
    if not image.exists():
        subprocess.run(
            ["qemu-img", "create", "-qf", "qcow2", "-F", "raw", "-b", "disk.raw", image], check=True
        )
    before = [(path.stat().st_ctime_ns, path.stat().st_uid) for path in (image, shipped / "disk.raw")]
    guest_table = table(shipped, user="tester") | {"image": str(image), "hypervisor": "libvirt"}
    with started(tmp_path, guest_table) as (_, guest):
        assert status_of(guest, 'test "$(id -u) $(cat /etc/hostname)" = "0 shipped"') == 0
        assert guest.tool(["sh", "-c", "echo changed > /etc/hostname && sync"])[0] == 0
    assert before == [(path.stat().st_ctime_ns, path.stat().st_uid) for path in (image, shipped / "disk.raw")]


def test_what_cannot_boot_or_log_in_is_refused_before_any_boot(tmp_path, stranger):
    (tmp_path / "blank.img").write_bytes(bytes(1 << 20))
    for key, message in ((stranger, "has no boot code"), (f"{stranger}.pub", "Give a private key")):
        guest = {"image": "blank.img", "ssh": {"key": str(key), "host_key": f"{stranger}.pub"}}
        with pytest.raises(UsageError, match=message):
            Launcher(cell_of(tmp_path, guest), [], Cancellation())
