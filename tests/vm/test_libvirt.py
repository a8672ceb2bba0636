"""libvirt: with no daemon and with one, for any user, and leaving nothing behind."""

import signal
import subprocess
from contextlib import nullcontext

import pytest
from support.direct import cell_of
from support.driving import kinds
from support.watching import until

from testbed.base.cancellation import Cancellation
from testbed.errors import UsageError
from testbed.vm.systems import system_of

LOSES_A_WRITE = """
[workload]
run = "mark begin a 1; echo a 1 > file; mark ack a 1"
recover = "cat file 2>/dev/null; true"
[crash]
checks = 0
"""
NEVER_ENDS = """
[workload]
run = "sleep 1000"
recover = "true"
"""


def on_libvirt(plan, uri=None):
    return '[guest]\nhypervisor = "libvirt"\n' + (f'uri = "{uri}"\n' if uri else "") + plan


@pytest.mark.guest
def test_a_daemon_runs_the_guests_and_keeps_no_domain(ordinary):
    with ordinary.session_daemon() as uri:
        run = ordinary.run(on_libvirt(LOSES_A_WRITE, uri))
        assert kinds(run.cell()) == {"lost"}, run.stdout
        assert ordinary.domains(uri) == []
    assert not ordinary.leftovers()


@pytest.mark.guest
@pytest.mark.parametrize(
    ("who", "has_daemon", "number", "status"),
    [
        ("myself", False, signal.SIGINT, 130),
        ("myself", False, signal.SIGKILL, -9),
        ("ordinary", False, signal.SIGKILL, -9),
        ("ordinary", True, signal.SIGKILL, -9),
    ],
)
def test_a_signal_leaves_no_domain_and_no_qemu(request, who, has_daemon, number, status):
    account = request.getfixturevalue(who)
    with account.session_daemon() if has_daemon else nullcontext() as uri:
        plan = account.write("endless.toml", on_libvirt(NEVER_ENDS, uri))
        with account.start("run", plan, "--jobs", 1) as process:
            try:
                # The trace opens when the workload starts, so by then the guest is running.
                traces = account.folder.glob
                before = set(traces("results/endless/2*/cells/*/run.trace"))
                until(lambda: set(traces("results/endless/2*/cells/*/run.trace")) - before, process)
                assert list(account.qemus().values()) == [account.uid]
                assert not uri or len(account.domains(uri)) == 1
                process.send_signal(number)
                assert process.wait(120) == status
            finally:
                process.kill()
        until(lambda: not account.leftovers(), seconds=60)
        until(lambda: not uri or account.domains(uri) == [], seconds=60)


def test_without_the_binding_it_says_what_to_install(testbed):
    testbed.write("hidden/libvirt.py", "raise ModuleNotFoundError(\"No module named 'libvirt'\")")
    testbed.environment["PYTHONPATH"] += f":{testbed.folder}/hidden"
    run = testbed.run(on_libvirt(NEVER_ENDS))
    assert run.status == 3
    assert "pip install 'powerloss-testbed[libvirt]'" in run.stderr


def test_a_uri_with_no_daemon_is_an_error_and_not_a_fallback(testbed):
    run = testbed.run(on_libvirt(NEVER_ENDS, f"qemu+unix:///system?socket={testbed.folder}/none"))
    assert run.status == 3
    assert "Start its daemon, or remove [guest] uri" in run.stderr


@pytest.mark.parametrize(("hypervisor", "said"), [("libvirt", "the format vhdx"), ("qemu", "no boot code")])
def test_a_disk_format_that_libvirt_would_take_for_raw_is_refused(tmp_path, hypervisor, said):
    subprocess.run(["qemu-img", "create", "-q", "-f", "vhdx", tmp_path / "disk", "1M"], check=True)
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / "key"], check=True)
    guest = {"image": "disk", "ssh": {"key": "key", "host_key": "key.pub"}, "hypervisor": hypervisor}
    with pytest.raises(UsageError, match=said):
        system_of(cell_of(tmp_path, guest), Cancellation())
