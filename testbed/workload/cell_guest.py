"""The guest in which a cell's commands run."""

import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Self, TypeVar

from testbed.base import limits, text
from testbed.errors import GuestLost
from testbed.plan.cell import Cell
from testbed.results import CellContext
from testbed.vm.agent.command import Command, Hung
from testbed.vm.guest import Guest, Oops
from testbed.vm.host_sandbox import HostSandbox
from testbed.vm.launcher import Launcher
from testbed.workload.native_use import NativeUse
from testbed.workload.remote import Peer

T = TypeVar("T")

_ATTEMPTS = 3
_MAX_LOG_BYTES = 4 * limits.MiB


class CellGuest:
    """One guest at a time for one cell. It is started when first needed, and replaced once it may not be clean."""

    def __init__(self, cell: Cell, launcher: Launcher, log: Path, native: NativeUse | None = None) -> None:
        self.cell, self.launcher = cell, launcher
        self.native = native or NativeUse()
        self._sandbox: HostSandbox | None = None
        self._log = log
        self._current: Guest | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.discard_the_sandbox()
        self.discard()

    def another(self) -> "CellGuest":
        """A further guest for the same cell."""
        return CellGuest(self.cell, self.launcher, self._log, self.native)

    @property
    def current(self) -> Guest:
        self._current = self._current or self.launcher.start()
        return self._current

    @property
    def on_the_host(self) -> HostSandbox:
        self._sandbox = self._sandbox or self.launcher.start_on_the_host()
        return self._sandbox

    def discard_the_sandbox(self) -> None:
        sandbox, self._sandbox = self._sandbox, None
        if sandbox:
            sandbox.close()

    def discard(self) -> None:
        """End the current guest, so that the next step gets a fresh one."""
        guest, self._current = self._current, None
        if guest:
            guest.close()
            self.log("console", guest.console.text)

    def log(self, title: str, output: str) -> None:
        """Add to the cell's guest.log."""
        if output.strip():
            append_to_log(self._log, f"--- {title}\n{output.strip()}\n")

    def retrying(self, step: Callable[[], T]) -> T:
        """Take a step, and take it again in a new guest if the guest is lost under it."""
        attempts = 0
        while True:
            try:
                return step()
            except GuestLost as loss:
                self.log("the guest was lost", str(loss))
                self.discard()
                attempts += 1
                if attempts == _ATTEMPTS or isinstance(loss, Oops | Hung):
                    raise

    def described(self) -> CellContext:
        """What the cell runs on."""
        context = context_of(self.cell)
        context.kernel = (
            self.current.kernel
        )  # first, since starting a guest may settle on another accelerator
        context.image, context.packages = self.launcher.image_digest, self.launcher.packages
        context.time_source = f"{self.current.clock}, set from the host's clock"
        return context

    def command(self, line: str, peer: Peer | None) -> Command:
        """One of the workload's commands, with its variables and the ports that it may reach."""
        environment = {**self.cell.environment, **(peer.environment if peer else {})}
        return Command(line, environment, peer.ports if peer else {})


def append_to_log(log: Path, output: str) -> None:
    with log.open("a", encoding="utf-8") as file:
        if file.tell() < _MAX_LOG_BYTES:
            file.write(text.printable(output))


def context_of(cell: Cell) -> CellContext:
    """As far as it is known with no guest."""
    return CellContext(
        hypervisor=cell.guest.hypervisor,
        method=cell.crash.method,
        mkfs=shlex.join(cell.filesystem.mkfs_command),
        mount=cell.filesystem.mount,
        disk={"cache": "volatile", **cell.disk_table},
        seed=cell.crash.seed,
    )
