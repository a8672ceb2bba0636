"""Messages to and from the agent (images/agent/channel.py). Nothing that arrives is trusted."""

import json
import selectors
import socket
import struct
import time
from collections.abc import Callable
from typing import Any, Protocol

from testbed.base import limits
from testbed.errors import GuestLost

Message = tuple[dict[str, Any], bytes]

STEP_SECONDS = 120

_GREETING = b"\0testbed-agent\0"
_LENGTHS = struct.Struct("<II")
_MAX_MESSAGE_BYTES = 2 * limits.MiB  # a full pipe of calls, and what follows them
_MAX_BACKLOG_BYTES = 64 * limits.MiB
_WATCH_SECONDS = 0.2


class Request(Protocol):
    """Asks the agent for one operation, and returns its reply. The reply's bytes are under "blob"."""

    def __call__(
        self, op: str, seconds: float = STEP_SECONDS, blob: bytes = b"", **arguments: Any
    ) -> dict[str, Any]: ...


class Channel:
    """The connection to a guest's agent. Each message is a JSON object and a blob of bytes.

    `watch` is called a few times a second during every wait. It raises if the guest is lost or the run is
    cancelled. So any exchange may be abandoned with its reply yet to come, and then no other can begin.
    """

    def __init__(self, connection: socket.socket, watch: Callable[[], None]) -> None:
        self._socket, self._watch = connection, watch
        self._incoming, self._outgoing = bytearray(), bytearray()
        self._watched = time.monotonic()
        self._kept = b""
        self.unfinished: str | None = None  # the exchange that the agent has yet to end with "done"
        connection.setblocking(False)
        self.selector = selectors.PollSelector()  # others may register sockets, with a callable as data
        self.selector.register(connection, selectors.EVENT_READ)

    def close(self) -> None:
        self._socket.close()

    def await_greeting(self, deadline: float) -> bool:
        while (at := self._incoming.find(_GREETING)) < 0:
            del self._incoming[: -len(_GREETING)]
            if not self._poll(deadline):
                return False
        del self._incoming[: at + len(_GREETING)]
        self.unfinished, self._kept = None, b""
        return True

    def require_idle(self) -> None:
        if self.unfinished:
            raise GuestLost(
                f"the guest cannot be used again, since its last {self.unfinished} was abandoned."
            )

    def begin(self, exchange: str) -> None:
        """Call this before sending a request, or starting a command."""
        self.require_idle()
        self.unfinished = exchange

    def send(self, message: dict[str, Any], blob: bytes = b"") -> None:
        """Queue a message. It never blocks, since the agent may itself be waiting for the host to read."""
        header = json.dumps(message).encode()
        self._outgoing += _LENGTHS.pack(len(header), len(blob)) + header + blob
        if len(self._outgoing) > _MAX_BACKLOG_BYTES:
            raise GuestLost("the guest has stopped reading from the host.")
        self._write()

    def ask(self, op: str, seconds: float, blob: bytes, arguments: dict[str, Any]) -> Message | None:
        """Send a request, and return the next message; or None if that takes longer than `seconds`."""
        self.begin(f"request ({op})")
        self.send({"op": op, **arguments}, blob)
        return self.receive(time.monotonic() + seconds)

    def unless_sent(self, program: bytes) -> bytes:
        """Nothing, if the agent has kept this program from the last time."""
        before, self._kept = self._kept, program
        return b"" if before == program else program

    def receive(self, deadline: float) -> Message | None:
        """Return the next message, or None once the deadline, on the monotonic clock, has passed."""
        while (message := self._parse()) is None:
            if not self._poll(deadline):
                return None
        if message[0].get("event") == "done" and "error" not in message[0]:
            self.unfinished = None
        return message

    def _parse(self) -> Message | None:
        if len(self._incoming) < _LENGTHS.size:
            return None
        header, blob = _LENGTHS.unpack_from(self._incoming)
        middle, end = _LENGTHS.size + header, _LENGTHS.size + header + blob
        if end > _MAX_MESSAGE_BYTES:
            raise GuestLost("the guest sent an oversized message.")
        if len(self._incoming) < end:
            return None
        try:
            message = json.loads(self._incoming[_LENGTHS.size : middle])
        except (ValueError, RecursionError):
            message = None
        if not isinstance(message, dict):
            raise GuestLost("the guest sent a malformed message.")
        data = bytes(self._incoming[middle:end])
        del self._incoming[:end]
        return message, data

    def _poll(self, deadline: float) -> bool:
        """Wait briefly, and serve the sockets that are ready. Return False if the deadline has passed."""
        now = time.monotonic()
        if now - self._watched >= _WATCH_SECONDS:
            self._watched = now
            self._watch()
        if now > deadline:
            return False
        self.selector.modify(
            self._socket, selectors.EVENT_READ | (selectors.EVENT_WRITE if self._outgoing else 0)
        )
        for key, events in self.selector.select(min(_WATCH_SECONDS, deadline - now)):
            if key.data:
                key.data()
                continue
            if events & selectors.EVENT_WRITE:
                self._write()
            if events & selectors.EVENT_READ:
                self._read()
        return True

    def _read(self) -> None:
        try:
            data = self._socket.recv(1 << 18)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self._raise_disconnected()
        self._incoming += data

    def _write(self) -> None:
        try:
            del self._outgoing[: self._socket.send(self._outgoing)]
        except BlockingIOError:
            pass
        except OSError:
            self._raise_disconnected()

    def _raise_disconnected(self) -> None:
        time.sleep(0.2)  # so that `watch` can see the hypervisor's exit, and raise a more exact error
        self._watch()
        raise GuestLost("the guest hung up.")
