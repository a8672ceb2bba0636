"""A running guest, whichever hypervisor runs it. Every wait on it has a deadline."""

import os
import shutil
import socket
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from testbed.base import text
from testbed.base.cancellation import Cancellation
from testbed.base.processes import ProcessScope
from testbed.disk.nbd import NbdServer
from testbed.disk.overlay import Overlay
from testbed.errors import GuestLost, HostError, Inconclusive, reason_for
from testbed.vm import disk_image
from testbed.vm.agent.channel import STEP_SECONDS as STEP_SECONDS
from testbed.vm.agent.channel import Channel
from testbed.vm.agent.command import Command, Hung, Running
from testbed.vm.agent.files import Files
from testbed.vm.agent.generated import Generated
from testbed.vm.agent.root import Root
from testbed.vm.console import Console
from testbed.vm.hypervisor import snapshot
from testbed.vm.hypervisor.sockets import accept, listening
from testbed.vm.machine import (
    AGENT_SOCKET,
    CONSOLE_SOCKET,
    OVERLAY,
    Disk,
    DiskBoot,
    Hypervisor,
    Machine,
)
from testbed.vm.stack import Stack

if TYPE_CHECKING:
    from testbed.vm.agent.ssh import Session

BOOT_SECONDS = 300
DISK_BOOT_SECONDS = 600  # a whole distribution, perhaps under emulation


class Oops(GuestLost):
    """The guest's kernel crashed. During a check, the crash state is taken to be the cause."""


class Guest:
    """A running guest with its test disks and agent. It boots, or resumes from `saved`, when created."""

    def __init__(
        self,
        hypervisor: Hypervisor,
        machine: Machine,
        cancellation: Cancellation,
        saved: Path | None = None,
    ) -> None:
        self._machine, self._cancellation = machine, cancellation
        self._session: Session | None = None
        self.root = Root(self._request, self.tool, machine.memory)
        self.files = Files(self._request, self.root)
        self.generated = Generated(self._request)
        with ExitStack() as cleanup:
            scope = ProcessScope()
            self._folder = scope.folder
            cleanup.callback(scope.close)
            self._servers: dict[Disk, NbdServer] = {}
            for disk in machine.disks:
                server = NbdServer(scope.folder / disk.socket, Overlay(disk.size, disk.sector))
                self._servers[disk] = cleanup.enter_context(closing(server))
            self.stack = Stack(self._servers, self._request, self.tool, lambda: self._channel.require_idle())
            self.console = Console(scope.folder / CONSOLE_SOCKET)
            cleanup.callback(self.console.close)
            listener = cleanup.enter_context(listening(scope.folder / AGENT_SOCKET))
            if isinstance(machine.boot, DiskBoot):
                disk_image.overlay(machine.boot, scope.folder / OVERLAY, cancellation)
            incoming = scope.folder / snapshot.SOCKET
            self._vm = hypervisor.start(machine, scope, incoming if saved else None)
            cleanup.callback(self._vm.destroy)
            cleanup.callback(self.stack.eject)  # libvirt flushes as it destroys a guest
            if saved:
                snapshot.restore(saved, incoming, self._watch)
            self._channel = Channel(self._log_in() or accept(listener, self._watch), self._watch)
            cleanup.callback(self._disconnect)
            self._handshake(starting=not saved or self._session is not None)
            self._cleanup = cleanup.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._cleanup.close()

    def save(self, path: Path) -> None:
        """Save the guest to `path`, and a disk image's overlay beside it. The guest then stays stopped."""
        snapshot.save(self._vm, self._folder / snapshot.SOCKET, path, self._watch_machine)
        if isinstance(self._machine.boot, DiskBoot):
            shutil.copyfile(self._folder / OVERLAY, path.with_name(OVERLAY))

    def reset(self) -> None:
        """Hard-reset the machine. Close the trace first, to fix the crash point; call `await_boot` next."""
        self.stack.eject()
        self._channel.unfinished = "boot"
        self._vm.reset()
        if self._session:
            self._session.close()

    def await_boot(self) -> None:
        """Wait for the agent after a reset. The files that were uploaded to the guest are gone."""
        if connection := self._log_in():
            self._channel.close()
            self._channel = Channel(connection, self._watch)
        self._handshake(starting=True)

    def tool(self, words: Sequence[str], seconds: float = STEP_SECONDS) -> tuple[int, str]:
        """Run a program in the guest, outside the sandbox. Return its status and the end of its output."""
        reply = self._request("tool", seconds, words=list(words))
        status = reply.get("status")
        return status if isinstance(status, int) else -1, text.tail(str(reply.get("output")))

    def start(self, command: Command) -> Running:
        """Start a command in /data. Nothing else may be asked of the guest until it has been ended."""
        root = "/"
        if not command.is_our_own:
            root = self.root.path
            command = replace(command, environment={**self.root.environment, **command.environment})
        self._channel.begin("command")
        return Running(self._channel, command, root, self._last_disk_request)

    def check_health(self) -> None:
        """Raise if the host failed to serve the disk, since the guest's later results are invalid."""
        for server in self._servers.values():
            if isinstance(server.failure, OSError):
                raise HostError(f"the guest's disk could not be served, since {reason_for(server.failure)}")
            if server.failure:
                raise server.failure

    def _last_disk_request(self) -> float:
        return max(server.last_request for server in self._servers.values())

    def _request(
        self, op: str, seconds: float = STEP_SECONDS, blob: bytes = b"", **arguments: Any
    ) -> dict[str, Any]:
        message = self._channel.ask(op, seconds, blob, arguments)
        self.check_health()
        if message is None:
            raise Hung(self._with_console(f"the guest did not finish {op} in {seconds:.0f} s."))
        reply = message[0]
        if reply.get("event") != "done" or "error" in reply:
            raise GuestLost(f"the agent failed: {text.tail(str(reply.get('error', 'a malformed message')))}")
        return reply | {"blob": message[1]}

    def _log_in(self) -> socket.socket | None:
        """Start an SSH session and return its socket to the agent. Only a disk image has one."""
        if not isinstance(self._machine.boot, DiskBoot):
            return None
        from testbed.vm.agent import ssh  # paramiko is slow to import, and most runs do without

        boot = self._machine.boot
        self._session = ssh.Session(boot.login, ssh.forwarded_port(self._vm), boot.agent.read_bytes())
        return self._session.line

    def _disconnect(self) -> None:
        self._channel.close()
        if self._session:
            self._session.close()

    def _handshake(self, starting: bool) -> None:
        seconds = DISK_BOOT_SECONDS if self._session else BOOT_SECONDS
        if starting and not self._channel.await_greeting(time.monotonic() + seconds):
            if self._session:  # not GuestLost: a retry would take as long, and fail the same way
                raise Inconclusive(self._with_console(self._session.why_silent(seconds)))
            raise GuestLost(self._with_console(f"the guest did not boot in {seconds} s."))
        facts = self._request("hello", blob=os.urandom(64), time=time.time())
        self.kernel = text.tail(str(facts.get("kernel")), 1)
        self.clock = text.tail(str(facts.get("clock")), 1)
        self.root.bytecode_tag = text.tail(str(facts.get("python")), 1)
        self.stack.identify(facts.get("disks"))

    def _watch(self) -> None:
        self._watch_machine()
        if self._session and self._session.failure:
            raise self._session.failure

    def _watch_machine(self) -> None:
        self._cancellation.check()
        self.check_health()
        if self.console.panicked:
            raise (Oops if self.console.oopsed else GuestLost)(
                self._with_console("the guest's kernel panicked.")
            )
        if failure := self._vm.failure():
            raise GuestLost(self._with_console(failure))

    def _with_console(self, message: str) -> str:
        end = self.console.summary()
        return f"{message} Its console ends:\n{end}" if end else message
