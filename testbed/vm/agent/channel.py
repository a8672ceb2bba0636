"""Messages to and from the agent (images/agent/channel.py). Nothing that arrives is trusted."""

import json
import selectors
import socket
import struct
import time
from collections.abc import Callable
from typing import Any

from testbed.base import limits
from testbed.errors import GuestLost

Message = tuple[dict[str, Any], bytes]

_GREETING = b"\0testbed-agent\0"
_LENGTHS = struct.Struct("<II")
_LONGEST_MESSAGE = limits.MiB
_LONGEST_BACKLOG = 64 * limits.MiB
_WATCH_SECONDS = 0.2


class Channel:
    """`watch` is called a few times a second during every wait, and raises if there is no hope left."""

    def __init__(self, line: socket.socket, watch: Callable[[], None]) -> None:
        self._line, self._watch = line, watch
        self._incoming, self._outgoing = bytearray(), bytearray()
        self._watched = time.monotonic()
        line.setblocking(False)
        self.selector = selectors.PollSelector()  # others may register sockets, with a callable as data
        self.selector.register(line, selectors.EVENT_READ)

    def close(self) -> None:
        self._line.close()

    def await_greeting(self, deadline: float) -> bool:
        while (at := self._incoming.find(_GREETING)) < 0:
            del self._incoming[: -len(_GREETING)]
            if not self._pump(deadline):
                return False
        del self._incoming[: at + len(_GREETING)]
        return True

    def send(self, message: dict[str, Any], blob: bytes = b"") -> None:
        """Never blocks: the agent may itself be waiting for us to read."""
        header = json.dumps(message).encode()
        self._outgoing += _LENGTHS.pack(len(header), len(blob)) + header + blob
        if len(self._outgoing) > _LONGEST_BACKLOG:
            raise GuestLost("the guest has stopped reading from the host.")
        self._write()

    def receive(self, deadline: float) -> Message | None:
        """None once the deadline, on the monotonic clock, has passed."""
        while (message := self._parse()) is None:
            if not self._pump(deadline):
                return None
        return message

    def _parse(self) -> Message | None:
        if len(self._incoming) < _LENGTHS.size:
            return None
        header, blob = _LENGTHS.unpack_from(self._incoming)
        middle, end = _LENGTHS.size + header, _LENGTHS.size + header + blob
        if end > _LONGEST_MESSAGE:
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

    def _pump(self, deadline: float) -> bool:
        now = time.monotonic()
        if now - self._watched >= _WATCH_SECONDS:
            self._watched = now
            self._watch()
        if now > deadline:
            return False
        self.selector.modify(
            self._line, selectors.EVENT_READ | (selectors.EVENT_WRITE if self._outgoing else 0)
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
            data = self._line.recv(1 << 18)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self._hung_up()
        self._incoming += data

    def _write(self) -> None:
        try:
            del self._outgoing[: self._line.send(self._outgoing)]
        except BlockingIOError:
            pass
        except OSError:
            self._hung_up()

    def _hung_up(self) -> None:
        time.sleep(0.2)  # so that the watch can see the hypervisor's exit, and give the better reason
        self._watch()
        raise GuestLost("the guest hung up.")
