"""A running guest, whichever hypervisor runs it. Every wait on it has a deadline."""

import os
import select
import socket
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from testbed import limits, text
from testbed.disk.layer import Layer
from testbed.disk.nbd import Device, NbdServer
from testbed.errors import GuestLost, HostError, Inconclusive
from testbed.guest.channel import Channel
from testbed.guest.command import Command, Hung, Running
from testbed.guest.console import Console
from testbed.guest.machine import AGENT_SOCKET, CONSOLE_SOCKET, DISK_SOCKET, Hypervisor, Machine
from testbed.guest.processes import Leash
from testbed.plan.filesystems import Filesystem
from testbed.progress import Progress

BOOT_SECONDS = 300
STEP_SECONDS = 120


class Oops(GuestLost):
    """The guest's kernel crashed. During a check, the disk is to blame."""


class Guest:
    def __init__(
        self,
        hypervisor: Hypervisor,
        machine: Machine,
        size: int,
        progress: Progress,
        saved: Path | None = None,
    ) -> None:
        self._machine, self._progress = machine, progress
        self._blank = Layer(size, machine.sector)
        self._root = "/"  # what commands see as their root
        with ExitStack() as cleanup:
            leash = Leash()
            cleanup.callback(leash.close)
            self._server = NbdServer(leash.folder / DISK_SOCKET, self._blank)
            cleanup.callback(self._server.close)
            self.console = Console(leash.folder / CONSOLE_SOCKET)
            cleanup.callback(self.console.close)
            listener = cleanup.enter_context(socket.socket(socket.AF_UNIX))
            listener.bind(str(leash.folder / AGENT_SOCKET))
            listener.listen()
            self._vm = hypervisor.start(machine, leash, saved)
            cleanup.callback(self._vm.destroy)
            self._channel = Channel(self._accept(listener), self._watch)
            cleanup.callback(self._channel.close)
            self._greet(booting=saved is None)
            self._cleanup = cleanup.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._cleanup.close()

    def save(self, path: Path) -> None:
        """The guest does not run afterwards."""
        self._vm.save(path)

    def reset(self) -> None:
        """Hard-reset the machine; `await_boot` comes next. Close the trace first: that fixes the cut."""
        self.insert(Layer.over(self._blank))
        self._vm.reset()

    def await_boot(self) -> None:
        """Afterwards the guest has lost what was uploaded to it."""
        self._greet(booting=True)

    def insert(self, device: Device) -> None:
        """Swap the test disk. The guest must have released the old one."""
        self._server.insert(device)

    def upload(self, archive: Path) -> None:
        if archive.stat().st_size > self._machine.memory // 3:
            raise Inconclusive(
                "the plan's files take over a third of the guest's memory. Raise [guest] memory."
            )
        with archive.open("rb") as file:
            while chunk := file.read(limits.MiB):
                self._ask("upload", blob=chunk)
        if (reply := self._ask("upload")).get("status") != 0:
            raise Inconclusive(
                f"the guest cannot unpack the plan's files:\n{text.tail(str(reply.get('output')))}"
            )

    def tool(self, words: Sequence[str], seconds: float = STEP_SECONDS) -> tuple[int, str]:
        """Run a program of the guest's system, outside the sandbox: its exit status and the end of its output."""
        reply = self._ask("tool", seconds, words=list(words))
        status = reply.get("status")
        return status if isinstance(status, int) else -1, text.tail(str(reply.get("output")))

    def mount(self, filesystem: Filesystem, seconds: float = STEP_SECONDS) -> str | None:
        """Why it did not mount, or None."""
        reply = self._ask("mount", seconds, type=filesystem.type, options=filesystem.mount)
        return text.tail(str(reply["failure"])) if "failure" in reply else None

    def sync(self, seconds: float = STEP_SECONDS) -> None:
        self._ask("sync", seconds)

    def release(self, seconds: float = STEP_SECONDS) -> None:
        """Unmount the test disk if it is mounted, and forget all that was read from it."""
        self._ask("release", seconds)

    def digest(self, entries: int, size: int, seconds: float = STEP_SECONDS) -> str | None:
        """Of the mounted tree, unless it is larger than this or cannot be read."""
        digest = self._ask("digest", seconds, entries=entries, bytes=size).get("digest")
        return digest[:64] if isinstance(digest, str) else None

    def start(self, command: Command) -> Running:
        """Start a command in /data. Nothing else may be asked of the guest until it has been ended."""
        return Running(self._channel, command, self._root, lambda: self._server.last_request)

    def check_health(self) -> None:
        """Raise if the host failed the guest's disk: what the guest saw after that means nothing."""
        if failure := self._server.failure:
            if isinstance(failure, OSError):
                raise HostError(
                    f"the host could not serve the guest's disk: {failure}. Check its free space."
                )
            raise failure

    def _ask(
        self, op: str, seconds: float = STEP_SECONDS, blob: bytes = b"", **arguments: Any
    ) -> dict[str, Any]:
        self._channel.send({"op": op, **arguments}, blob)
        message = self._channel.receive(time.monotonic() + seconds)
        self.check_health()
        if message is None:
            raise Hung(self._with_console(f"the guest did not finish {op} in {seconds:.0f} s."))
        reply = message[0]
        if reply.get("event") != "done" or "error" in reply:
            raise GuestLost(f"the agent failed: {text.tail(str(reply.get('error', 'a malformed message')))}")
        return reply

    def _accept(self, listener: socket.socket) -> socket.socket:
        deadline = time.monotonic() + BOOT_SECONDS
        poll = select.poll()
        poll.register(listener, select.POLLIN)
        while not poll.poll(100):
            self._watch()
            if time.monotonic() > deadline:
                raise GuestLost("the hypervisor did not start the guest.")
        return listener.accept()[0]

    def _greet(self, booting: bool) -> None:
        if booting and not self._channel.await_greeting(time.monotonic() + BOOT_SECONDS):
            raise GuestLost(self._with_console(f"the guest did not boot in {BOOT_SECONDS} s."))
        facts = self._ask("hello", blob=os.urandom(64), time=time.time())
        self.kernel, self.device, self.clock = (
            text.tail(str(facts.get(name)), 1) for name in ("kernel", "device", "clock")
        )
        # A guest that sees no cache sends no flush, and every record would look lost.
        if (facts.get("write_cache"), facts.get("sector")) != ("write back", self._machine.sector):
            raise HostError(
                "the guest does not see the disk's write cache and sector size. Check the hypervisor."
            )

    def _watch(self) -> None:
        self._progress.check()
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
