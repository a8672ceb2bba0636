"""A virtual machine, described as data. Each hypervisor renders it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol

from testbed.base.processes import ProcessScope
from testbed.plan.tables.guest import SshTable

Accelerator = Literal["kvm", "tcg"]

# The host listens on these, in the leash's folder, before the machine starts.
DISK_SOCKET, AGENT_SOCKET, CONSOLE_SOCKET = "disk", "agent", "console"
# The test disk's serial number, and the name of the agent's port.
NAME = "testbed"
# In the leash's folder too: what a disk image's guest writes to its own disk, as qcow2.
OVERLAY = "system.qcow2"
HOST_TAG = "host"  # under which the host's root is offered over 9p

# `restrict` lets nothing out. QEMU picks the port, so that no other program can take it first.
NETWORK = "user,id=ssh,restrict=on,ipv6=off,hostfwd=tcp:127.0.0.1:0-:22"
NETWORK_CARD = "virtio-net-pci,netdev=ssh,romfile=,addr=0x10"

KERNEL_ARGUMENTS = (
    "console=ttyS0 loglevel=3 oops=panic hostname=testbed "
    # Nothing here needs defending, and emulated code is translated again for each new address.
    "mitigations=off nokaslr norandmaps init_on_alloc=0 randomize_kstack_offset=off audit=0 apparmor=0 "
    # Self-tests and watchdogs cost seconds, and a busy host would trip them.
    "cryptomgr.notests no_timer_check nowatchdog tsc=reliable rcupdate.rcu_expedited=1"
)


@dataclass(frozen=True)
class KernelBoot:
    """The hypervisor loads the kernel, and the agent answers on a virtio port."""

    kernel: Path
    initramfs: Path
    drives: tuple[Path, ...]  # raw and read-only; the test disk comes after them
    shares_host: bool = False


@dataclass(frozen=True)
class DiskBoot:
    """The firmware boots an overlay of this image, and the agent is started over SSH."""

    image: Path
    format: str
    login: SshTable


@dataclass(frozen=True)
class Machine:
    boot: KernelBoot | DiskBoot
    memory: int
    cpus: int
    sector: int
    accelerator: Accelerator

    @property
    def shares_host(self) -> bool:
        return isinstance(self.boot, KernelBoot) and self.boot.shares_host

    @property
    def cpu(self) -> str:
        """In QEMU's words. An old model is the fastest to emulate, but users' own programs may need AVX2."""
        if self.accelerator == "kvm":
            return "host"
        return "max,-la57" if self.shares_host or isinstance(self.boot, DiskBoot) else "Westmere,+rdrand"


class Vm(Protocol):
    def failure(self) -> str | None:
        """None while it runs; afterwards, what the hypervisor had to say."""

    def reset(self) -> None:
        """A hard reset, which sends the disk no flush."""

    def ask(self, command: str, arguments: dict[str, Any] | None = None) -> Any:
        """What QEMU's monitor returns for a QMP command."""

    def destroy(self) -> None: ...


class Hypervisor(Protocol):
    def version(self) -> str: ...

    def start(self, machine: Machine, scope: ProcessScope, incoming: Path | None) -> Vm:
        """With `incoming`, it does not boot: it listens on that socket for a saved guest."""
