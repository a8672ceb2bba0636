"""One running command: its output, marks and connections go to the host as they come."""

from __future__ import annotations

import fcntl
import os
import select
import socket
import struct
from collections import deque
from contextlib import suppress
from functools import partial

from agent import linux, paths, testdisk
from agent.channel import Channel
from agent.outside import Outside
from agent.piecewise import Piecewise
from agent.provoke import provoke, sync
from agent.sandbox import Sandbox
from agent.supervisor import Supervisor

TYPE_CHECKING = False  # importing `typing` would slow every boot
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from agent.native.watcher import Watcher

_MARKS = paths.SHARED + "/marks"
_CHUNK = 32000
_TICK_MILLISECONDS = 100
_TIOCSWINSZ, _FIONREAD = 0x5414, 0x541B
_MAX_LINE_BYTES = 1 << 17  # past the host's limit for a mark, so that the host is the one to refuse it


def _oom_kills() -> str:
    return linux.read("/proc/vmstat").partition("oom_kill ")[2].split("\n")[0]


class Command:
    """A shell command that the host has started, until the host ends it."""

    def __init__(
        self,
        channel: Channel,
        request: dict[str, Any],
        supervisor: Supervisor | None = None,
        watcher: Watcher | None = None,
    ) -> None:
        self._channel, self._supervisor = channel, supervisor
        self._handlers: dict[int, Callable[[], None]] = {}
        self._poll = select.poll()
        self._askers: deque[socket.socket] = deque()  # each awaits the reply to a mark, in this order
        self._connections: dict[int, socket.socket] = {}
        self._opened = 0
        self._sockets: set[socket.socket] = set()
        self._running = True
        self._powered = [testdisk.volumes[number] for number in request["powered"]]
        self._oom_kills = _oom_kills()
        self._outside = Outside(request["root"], request["plants"]) if request.get("outside") else None
        # First, since its process would inherit the descriptors that follow.
        self._sandbox = Sandbox.obtain(
            request["root"], request["ports"], supervisor or watcher, self._outside
        )
        self._marks = self._listen_for_marks()
        self._calls = supervisor.records if supervisor else None
        self._typed = bytearray()  # what the command's terminal has not yet taken
        pairs = [os.openpty()] if request["terminal"] else [os.pipe(), os.pipe()]
        self._outputs = {reading: name for (reading, _), name in zip(pairs, ("stdout", "stderr"))}  # noqa: B905
        environment = {"PATH": paths.SEARCH, "HOME": "/root"}
        if request["root"] != paths.CONTAINER:  # an image may lack this locale
            environment["LANG"] = "C.UTF-8"
        environment |= request["environment"]
        environment["TESTBED_MARKS"] = "/run/testbed/marks"
        self._piecewise = Piecewise(request["withheld"]) if request.get("piecewise") else None
        self._sandbox.start(request["command"], environment, [pairs[0][1], pairs[-1][1]])
        if supervisor:
            supervisor.started()
            self._sockets.add(supervisor.doorbell)
            self._watch(supervisor.doorbell.fileno(), partial(self._paused, supervisor.doorbell))
        for reading, writing in pairs:
            os.close(writing)
            os.set_blocking(reading, False)
            self._watch(reading, partial(self._relay_output, reading))
        for port, listener in self._sandbox.listeners.items():
            self._watch(listener.fileno(), partial(self._accept_connection, listener, port))
        self._watch(self._sandbox.status, self._exited)
        self._watch(channel.fd, self._obey)

    def serve(self) -> dict[str, object]:
        try:
            while self._running:
                ticks = self._calls is not None or self._typed
                ready = self._poll.poll(_TICK_MILLISECONDS if ticks else None)
                for handler in [self._handlers[fd] for fd, _ in ready]:
                    handler()
                if not ready:
                    self._relay_calls()
                self._type()
        finally:
            self._sandbox.finish()
            for fd in self._outputs:
                os.close(fd)
            if self._calls is not None:
                os.close(self._calls)
            for end in (self._marks, *self._sockets):
                end.close()
        return {
            "oom": _oom_kills() != self._oom_kills,
            **(self._outside.changes() if self._outside else {}),
            **({"piecewise": self._piecewise.notes()} if self._piecewise else {}),
        }

    def _watch(self, fd: int, handler: Callable[[], None]) -> None:
        self._handlers[fd] = handler
        self._poll.register(fd, select.POLLIN)

    def _unwatch(self, fd: int) -> None:
        if self._handlers.pop(fd, None):
            self._poll.unregister(fd)

    def _drop(self, end: socket.socket) -> None:
        self._unwatch(end.fileno())
        self._sockets.discard(end)
        end.close()

    def _obey(self) -> None:
        message, blob = self._channel.receive()
        if message["op"] == "provoke":
            self._provoke(blob.decode().split())
            self._send("provoked")
        with suppress(OSError, KeyError):  # the asker may be gone
            if message["op"] == "resume" and self._supervisor:
                if message["steps"]:
                    self._provoke(
                        str(message["steps"]).split(), self._sandbox.path_to(blob) if blob else None
                    )
                for name, path in message["syncs"]:
                    result = sync(name, self._sandbox.path_to(path.encode("latin-1")))
                    self._channel.send({"event": "synced", "result": result})
                self._supervisor.doorbell.sendall(b"+" if message["adds"] else b".")
            elif message["op"] == "reply":
                self._askers.popleft().sendall(blob)
            elif message["op"] == "data" and "window" in message:
                size = struct.pack("4H", *map(int, str(message["window"]).split()), 0, 0)
                fcntl.ioctl(next(iter(self._outputs)), _TIOCSWINSZ, size)
                self._typed += blob
            elif message["op"] == "data":
                connection = self._connections[int(str(message["connection"]))]
                if blob:
                    connection.sendall(blob)
                else:
                    connection.shutdown(socket.SHUT_WR)
            elif message["op"] == "close":
                self._drop(self._connections.pop(int(str(message["connection"]))))
            elif message["op"] == "end":
                self._sandbox.signal(bool(message["kill"]))

    def _provoke(self, steps: list[str], file: bytes | None = None) -> None:
        if steps == ["piecewise"]:
            (self._piecewise or Piecewise("")).step(file)
        else:
            provoke(steps, file)

    def _paused(self, doorbell: socket.socket) -> None:
        """The supervisor waits until the host has read its record, and has answered."""
        if _receive(doorbell):
            self._write_the_powered()
            self._send("paused")
        else:
            self._unwatch(doorbell.fileno())

    def _write_the_powered(self) -> None:
        """A volume that keeps its power has all that was written, by the time that the host hears of anything."""
        for volume in self._powered:
            volume.write_all()

    def _type(self) -> None:
        if self._typed:
            with suppress(OSError):
                del self._typed[: os.write(next(iter(self._outputs)), self._typed)]

    def _send(self, event: str, blob: bytes = b"") -> None:
        """What the supervisor has written goes in front, so the host knows which calls came first."""
        if self._calls is None:
            self._channel.send({"event": event}, blob)
            return
        calls = self._read_calls()
        self._channel.send({"event": event, "calls": len(calls)}, calls + blob)

    def _relay_calls(self) -> None:
        if calls := self._read_calls():
            self._channel.send({"event": "calls", "calls": len(calls)}, calls)

    def _read_calls(self) -> bytes:
        if self._calls is None:
            return b""
        # Asking for more than there is would allocate that much, at each mark.
        (waiting,) = struct.unpack("i", fcntl.ioctl(self._calls, _FIONREAD, bytes(4)))
        return os.read(self._calls, waiting) if waiting else b""

    def _relay_output(self, fd: int) -> None:
        # Bounded, or a daemon that never stops printing would hide the command's exit.
        for _ in range(64):
            try:
                data = os.read(fd, _CHUNK)
            except BlockingIOError:
                return
            except OSError:  # how a terminal says that its last writer is gone
                data = b""
            if not data:
                self._unwatch(fd)
                return
            if len(self._outputs) == 1:  # on a terminal, a line may be an ack
                self._write_the_powered()
            self._send(self._outputs[fd], data)

    def _exited(self) -> None:
        line = os.read(self._sandbox.status, 4096).decode().strip()
        self._write_the_powered()
        self._relay_calls()
        for fd in self._outputs:
            self._relay_output(fd)
        if not line:
            self._running = False
        elif line.isdigit():
            self._channel.send({"event": "exit", "status": int(line)})
        else:
            raise OSError(line)

    def _listen_for_marks(self) -> socket.socket:
        with suppress(FileNotFoundError):
            os.unlink(_MARKS)
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(_MARKS)
        os.chmod(_MARKS, 0o666)
        listener.listen(1024)
        self._watch(listener.fileno(), self._accept_marker)
        return listener

    def _accept_marker(self) -> None:
        marker = self._marks.accept()[0]
        marker.settimeout(10)  # a client that never reads its replies must not stop the agent
        self._sockets.add(marker)
        self._watch(marker.fileno(), partial(self._relay_marks, marker, bytearray()))

    def _relay_marks(self, marker: socket.socket, unsent: bytearray) -> None:
        data = _receive(marker)
        unsent += data
        *lines, unsent[:] = unsent.split(b"\n")
        if len(unsent) > _MAX_LINE_BYTES:
            lines.append(unsent)
            self._unwatch(marker.fileno())
        for line in lines:
            self._write_the_powered()
            self._askers.append(marker)
            self._send("mark", bytes(line))
        if not data:
            # A half-closed client still gets its replies. A line with no newline may be cut short.
            if marker in self._askers:
                self._unwatch(marker.fileno())
            else:
                self._drop(marker)

    def _accept_connection(self, listener: socket.socket, port: int) -> None:
        self._opened += 1
        self._connections[self._opened] = connection = listener.accept()[0]
        connection.settimeout(10)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._sockets.add(connection)
        self._channel.send({"event": "connect", "connection": self._opened, "port": port})
        self._watch(connection.fileno(), partial(self._relay_data, self._opened))

    def _relay_data(self, number: int) -> None:
        data = _receive(self._connections[number])
        self._write_the_powered()
        self._relay_calls()  # so that the host knows which calls came before a request
        self._channel.send({"event": "data", "connection": number}, data)
        if not data:
            self._unwatch(self._connections[number].fileno())


def _receive(end: socket.socket) -> bytes:
    try:
        return end.recv(_CHUNK)
    except OSError:
        return b""
