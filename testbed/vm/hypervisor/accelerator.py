"""Choosing between KVM and emulation. On some nested hosts /dev/kvm opens, but guests hang under it."""

import os
import platform
import re
import time
from contextlib import closing, suppress
from pathlib import Path

from testbed.base import durable, text
from testbed.base.cancellation import Cancellation
from testbed.base.processes import ProcessScope, require_tool
from testbed.errors import HostError, UsageError
from testbed.image import cache
from testbed.vm.hypervisor import qemu
from testbed.vm.machine import Accelerator

SETTING = "TESTBED_ACCELERATOR"

_SILENT_SECONDS = 15
_SILENCES_OF_A_BOOT = 20  # a slow boot may take so many times as long, if it keeps printing

# Why KVM is not used. Only this process remembers it, since a busy host can fail one trial.
_failures: list[str] = []


def host_cpu() -> list[str]:
    """What a guest that was saved under KVM depends on: the CPU's model, microcode and flags, and the host's kernel."""
    facts = re.findall(
        r"^(?:model name|microcode|flags)\s*: .*", _cpu_information().partition("\n\n")[0], re.MULTILINE
    )
    return [*facts, platform.release(), platform.version()]


def obstacle() -> str | None:
    """Return why KVM cannot work here, or None if it may."""
    if not os.path.exists("/dev/kvm"):
        return "there is no /dev/kvm"
    if not os.access("/dev/kvm", os.R_OK | os.W_OK):
        return "this user may not open /dev/kvm"
    if not {"vmx", "svm"} & set(_cpu_information().split()):
        return "the CPU has no vmx or svm flag"
    return None


def is_chosen_by_the_user() -> bool:
    return bool(os.environ.get(SETTING))


def choose(kernel: Path | None, cancellation: Cancellation) -> tuple[Accelerator, str]:
    """Return the accelerator, and a phrase that describes it."""
    match os.environ.get(SETTING, ""):
        case "tcg":
            return "tcg", f"emulation, since {SETTING} says so"
        case "kvm":
            if reason := obstacle():
                raise HostError(f"{SETTING} asks for KVM, but {reason}. Unset it, to use emulation.")
            return "kvm", "KVM"
        case "":
            reason = obstacle() or next(iter(_failures), None) or why_the_trial_fails(kernel, cancellation)
            return ("tcg", f"emulation, since {reason}") if reason else ("kvm", "KVM")
        case other:
            raise UsageError(f"{SETTING} is {text.quoted(other)}. Set it to kvm or tcg, or unset it.")


def give_up_kvm(reason: str) -> None:
    """For the rest of this process."""
    _failures.append(reason)


def has_given_up_kvm() -> bool:
    return bool(_failures)


def why_the_trial_fails(kernel: Path | None, cancellation: Cancellation) -> str | None:
    """A trial that has worked is remembered until the host reboots."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    name = cache.name_of({"boot": boot, "qemu": qemu.version(), "kernel": bool(kernel)})
    if (proof := cache.root() / f"kvm-works-{name}").exists():
        return None
    if failure := why_no_boot(kernel, "kvm", _SILENT_SECONDS, cancellation):
        give_up_kvm(f"a trial guest did not boot under KVM ({failure})")
        return _failures[-1]
    with suppress(OSError):
        durable.write_whole(proof, b"")
    return None


def why_no_boot(
    kernel: Path | None, accelerator: Accelerator, silent_seconds: float, cancellation: Cancellation
) -> str | None:
    """None if a guest boots under this accelerator. Otherwise it is QEMU's message, or says that there was none.

    A kernel with no root to mount panics at the end of its boot, and that makes QEMU exit. Without a kernel,
    only the firmware is tested: it finds no disk, and exits too.
    """
    words = [
        require_tool(qemu.PROGRAM),
        "-nodefaults",
        "-display",
        "none",
        "-no-reboot",
        "-accel",
        accelerator,
    ]
    words += ["-cpu", "max", "-m", "256M", "-serial", "stdio", "-boot", "reboot-timeout=0"]
    arguments = "console=ttyS0 earlyprintk=serial panic=-1 no_timer_check cryptomgr.notests"
    words += ["-kernel", str(kernel), "-append", arguments] if kernel else []
    with closing(ProcessScope()) as scope:
        console, errors = scope.folder / "console", scope.folder / "errors"
        with console.open("wb") as printed, errors.open("wb") as said:
            process = scope.spawn(words, stdout=printed, stderr=said)
        started = active = time.monotonic()
        size = 0
        while process.poll() is None:
            cancellation.check()
            time.sleep(0.02)
            if size != (size := console.stat().st_size):
                active = time.monotonic()
            if time.monotonic() > min(
                active + silent_seconds, started + silent_seconds * _SILENCES_OF_A_BOOT
            ):
                return _last_line(errors) or f"it was silent for {silent_seconds:g} s, or too slow"
        if process.returncode == 0 and (not kernel or b"Unable to mount root" in console.read_bytes()):
            return None
        return _last_line(errors) or _last_line(console) or f"QEMU exited with status {process.returncode}"


def _last_line(path: Path) -> str:
    return text.tail(text.decode(path.read_bytes()), 1)


def _cpu_information() -> str:
    return Path("/proc/cpuinfo").read_text()
