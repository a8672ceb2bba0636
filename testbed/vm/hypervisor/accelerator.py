"""KVM where it really works. On some nested hosts /dev/kvm opens, and guests hang under it."""

import os
import re
from contextlib import suppress
from pathlib import Path

from testbed.base import durable
from testbed.base.cancellation import Cancellation
from testbed.base.processes import ToolFailed, run_tool
from testbed.image import cache
from testbed.vm.hypervisor import qemu
from testbed.vm.machine import Accelerator


def host_cpu() -> list[str]:
    """Its model and flags. Under KVM a saved guest holds on to both."""
    return re.findall(r"^(?:model name|flags)\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)[:2]


def obstacle() -> str | None:
    """Why KVM is not even worth a try."""
    if not os.path.exists("/dev/kvm"):
        return "there is no /dev/kvm"
    if not os.access("/dev/kvm", os.R_OK | os.W_OK):
        return "this user may not open /dev/kvm"
    if not {"vmx", "svm"} & set(" ".join(host_cpu()).split()):
        return "the CPU has no vmx or svm flag"
    return None


def choose(kernel: Path | None, cancellation: Cancellation) -> tuple[Accelerator, str]:
    """The accelerator, and a phrase that says so. A trial boot is remembered until the host restarts."""
    if reason := obstacle():
        return "tcg", f"emulation, since {reason}"
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    memory = (
        cache.root() / f"kvm-{cache.name_of({'boot': boot, 'qemu': qemu.version(), 'kernel': bool(kernel)})}"
    )
    if memory.exists():
        works = memory.read_text() == "works"
    else:
        works = boots(kernel, "kvm", 15, cancellation)
        with suppress(OSError):
            durable.write_whole(memory, b"works" if works else b"hangs")  # another run may be reading
    return ("kvm", "KVM") if works else ("tcg", "emulation, since a trial guest did not boot under KVM")


def boots(kernel: Path | None, accelerator: Accelerator, seconds: float, cancellation: Cancellation) -> bool:
    """With no root to mount, a kernel that runs to its end panics, and that makes QEMU exit.

    With no kernel that is known to be good, the firmware is tried alone: it finds no disk, and exits too.
    """
    words = [qemu.PROGRAM, "-nodefaults", "-display", "none", "-no-reboot", "-accel", accelerator]
    words += ["-cpu", "max", "-m", "256M", "-serial", "stdio", "-boot", "reboot-timeout=0"]
    words += ["-kernel", str(kernel), "-append", "console=ttyS0 quiet panic=-1"] if kernel else []
    try:
        printed = run_tool(words, cancellation, timeout=seconds)
    except ToolFailed:
        return False
    return not kernel or "Unable to mount root" in printed
