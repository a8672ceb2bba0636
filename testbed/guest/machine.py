"""A virtual machine, described as data. Each hypervisor renders it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from testbed.guest.processes import Leash

Accelerator = Literal["kvm", "tcg"]

# The host listens on these, in the leash's folder, before the machine starts.
DISK_SOCKET, AGENT_SOCKET, CONSOLE_SOCKET = "disk", "agent", "console"
# The test disk's serial number, and the name of the agent's port.
NAME = "testbed"

KERNEL_ARGUMENTS = (
    "console=ttyS0 loglevel=3 oops=panic hostname=testbed "
    # Nothing here needs defending, and emulated code is translated again for each new address.
    "mitigations=off nokaslr norandmaps init_on_alloc=0 randomize_kstack_offset=off audit=0 apparmor=0 "
    # Self-tests and watchdogs cost seconds, and a busy host would trip them.
    "cryptomgr.notests no_timer_check nowatchdog tsc=reliable rcupdate.rcu_expedited=1"
)


@dataclass(frozen=True)
class Machine:
    kernel: Path
    initramfs: Path
    drives: tuple[Path, ...]  # raw and read-only; the test disk comes after them
    memory: int
    cpus: int
    sector: int
    accelerator: Accelerator

    @property
    def cpu(self) -> str:
        return "host" if self.accelerator == "kvm" else "Westmere,+rdrand"


class Vm(Protocol):
    def failure(self) -> str | None:
        """None while it runs; afterwards, what the hypervisor had to say."""

    def reset(self) -> None:
        """A hard reset, which sends the disk no flush."""

    def save(self, path: Path) -> None: ...

    def destroy(self) -> None: ...


class Hypervisor(Protocol):
    saves: bool

    def version(self) -> str: ...

    def start(self, machine: Machine, leash: Leash, saved: Path | None) -> Vm: ...
