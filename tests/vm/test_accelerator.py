"""Choosing KVM, on a host that is made to look as if it had it. benchmark/under_kvm.py runs the real thing."""

from pathlib import Path
from unittest import mock

import pytest

from testbed.base.cancellation import Cancellation
from testbed.errors import GuestLost, HostError, UsageError
from testbed.runner import jobs, plans
from testbed.vm import doctor
from testbed.vm.hypervisor import accelerator
from testbed.vm.launcher import Launcher


@pytest.fixture(autouse=True)
def with_kvm(monkeypatch):
    monkeypatch.delenv(accelerator.SETTING, raising=False)
    monkeypatch.setattr(accelerator, "obstacle", lambda: None)
    monkeypatch.setattr(accelerator, "_failures", [])


def choose():
    return accelerator.choose(None, Cancellation())


def test_a_failed_trial_says_why_and_is_made_again_by_the_next_run(monkeypatch, tmp_path):
    monkeypatch.setenv("TESTBED_CACHE", str(tmp_path))
    trial = mock.Mock(side_effect=["failed to set MSR", "failed to set MSR", None])
    monkeypatch.setattr(accelerator, "why_no_boot", trial)
    assert (
        choose()
        == choose()
        == ("tcg", "emulation, since a trial guest did not boot under KVM (failed to set MSR)")
    )
    line = next(doctor._optional())
    assert not line.ok and "failed to set MSR" in line.remedy
    accelerator._failures.clear()
    assert choose() == choose() == ("kvm", "KVM") and trial.call_count == 3


def test_the_user_can_choose(monkeypatch):
    for value in ("kvm", "tcg"):
        monkeypatch.setenv(accelerator.SETTING, value)
        assert choose()[0] == value
    monkeypatch.setenv(accelerator.SETTING, "fast")
    with pytest.raises(UsageError, match="kvm or tcg"):
        choose()
    monkeypatch.setenv(accelerator.SETTING, "kvm")
    monkeypatch.setattr(accelerator, "obstacle", lambda: "there is no /dev/kvm")
    with pytest.raises(HostError, match="there is no /dev/kvm"):
        choose()


def test_a_saved_guest_is_for_one_microcode_and_one_host_kernel(monkeypatch):
    def key(microcode, release):
        monkeypatch.setattr(
            accelerator, "_cpu_information", lambda: f"microcode\t: {microcode}\nflags\t: svm\n"
        )
        monkeypatch.setattr("platform.release", lambda: release)
        return tuple(accelerator.host_cpu())

    assert len({key("0x1", "6.1"), key("0x1", "6.1"), key("0x2", "6.1"), key("0x1", "6.2")}) == 3


@pytest.mark.guest
def test_a_guest_that_cannot_be_restored_under_kvm_is_emulated(monkeypatch):
    real = Launcher._guest

    def guest(self, folder, restoring):
        if self.accelerator == "kvm":
            raise GuestLost("QEMU exited with 1.")
        return real(self, folder, restoring)

    monkeypatch.setattr(accelerator, "why_the_trial_fails", lambda *_: None)
    monkeypatch.setattr(Launcher, "_guest", guest)
    launcher = Launcher(plans.load("quickstart").cells[0], [], Cancellation())
    assert launcher.accelerator == "kvm"
    with launcher.start() as started:
        assert started.tool(["true"])[0] == 0
    assert choose()[0] == "tcg" and "QEMU exited with 1" in choose()[1]


def test_runs_at_once_share_the_cores_and_the_memory(monkeypatch):
    cells = plans.load("quickstart").cells
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(16))
    monkeypatch.setattr(Path, "read_text", lambda *_: "MemAvailable: 99999999 kB")
    for runs, due in (("1", 16), ("8", 2), ("32", 1)):
        monkeypatch.setenv(jobs.RUNS_AT_ONCE, runs)
        assert jobs.default_jobs(cells) == due
