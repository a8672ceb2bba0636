"""Choosing between KVM and emulation. On some nested hosts /dev/kvm opens, but guests hang under it."""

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
    """Return the host CPU's model and flags. A guest saved under KVM depends on both."""
    return re.findall(r"^(?:model name|flags)\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)[:2]


def obstacle() -> str | None:
    """Return why KVM cannot work here, or None if it may."""
    if not os.path.exists("/dev/kvm"):
        return "there is no /dev/kvm"
    if not os.access("/dev/kvm", os.R_OK | os.W_OK):
        return "this user may not open /dev/kvm"
    if not {"vmx", "svm"} & set(" ".join(host_cpu()).split()):
        return "the CPU has no vmx or svm flag"
    return None


def choose(kernel: Path | None, cancellation: Cancellation) -> tuple[Accelerator, str]:
    """Return the accelerator, and a phrase that describes it. A test boot is cached until a reboot."""
    if reason := obstacle():
        return "tcg", f"emulation, since {reason}"
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    result_file = (
        cache.root() / f"kvm-{cache.name_of({'boot': boot, 'qemu': qemu.version(), 'kernel': bool(kernel)})}"
    )
    if result_file.exists():
        works = result_file.read_text() == "works"
    else:
        works = boots(kernel, "kvm", 15, cancellation)
        with suppress(OSError):
            durable.write_whole(result_file, b"works" if works else b"hangs")  # another run may be reading
    return ("kvm", "KVM") if works else ("tcg", "emulation, since a trial guest did not boot under KVM")


def boots(kernel: Path | None, accelerator: Accelerator, seconds: float, cancellation: Cancellation) -> bool:
    """Test whether a guest boots under this accelerator.

    A kernel with no root to mount panics at the end of its boot, and that makes QEMU exit. Without a kernel,
    only the firmware is tested: it finds no disk, and exits too.
    """
    words = [qemu.PROGRAM, "-nodefaults", "-display", "none", "-no-reboot", "-accel", accelerator]
    words += ["-cpu", "max", "-m", "256M", "-serial", "stdio", "-boot", "reboot-timeout=0"]
    words += ["-kernel", str(kernel), "-append", "console=ttyS0 quiet panic=-1"] if kernel else []
    try:
        printed = run_tool(words, cancellation, timeout=seconds)
    except ToolFailed:
        return False
    return not kernel or "Unable to mount root" in printed
