"""Forwarding TCP connections from a guest, which has no network, over the agent's channel."""

import selectors
import socket
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

from testbed.errors import GuestLost, Inconclusive
from testbed.vm.agent.channel import Channel

_MAX_CONNECTIONS = 256
_STALL_SECONDS = 10


class Tunnel:
    """Connects chosen ports on the guest's loopback to ports on the host's, for one command."""

    def __init__(self, channel: Channel, ports: Mapping[int, int]) -> None:
        self._channel, self._ports = channel, ports
        self._open: dict[int, socket.socket] = {}
        self._half_closed: set[int] = set()

    def connect(self, number: object, port: object) -> None:
        if not isinstance(number, int) or not isinstance(port, int) or number in self._open:
            raise GuestLost("the guest sent a malformed message.")
        # Refusing the connection would make the workload fail, and it would be blamed for that.
        if len(self._open) >= _MAX_CONNECTIONS:
            raise Inconclusive(
                f"over {_MAX_CONNECTIONS} connections to the host were open at once. Close each."
            )
        try:
            if port not in self._ports:
                raise ConnectionRefusedError
            self._open[number] = end = socket.create_connection(
                ("127.0.0.1", self._ports[port]), timeout=_STALL_SECONDS
            )
        except ConnectionError:
            self._channel.send({"op": "close", "connection": number})
            return
        except OSError as error:
            raise Inconclusive(f"the host cannot pass on a connection: {error}. Try fewer --jobs.") from None
        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._channel.selector.register(end, selectors.EVENT_READ, partial(self._to_guest, number))

    def to_host(self, number: object, data: bytes) -> None:
        """Pass on data from the guest. Empty data means that the guest has closed its side."""
        if not isinstance(number, int) or number not in self._open:
            return
        try:
            if data:
                self._open[number].sendall(data)
            else:
                self._open[number].shutdown(socket.SHUT_WR)
        except TimeoutError:  # to go on would drop bytes from the middle, and stall again at each message
            raise Inconclusive(
                "a connection to the host stalled. Read each answer before sending more."
            ) from None
        except OSError:
            pass
        if not data:
            self._side_closed(number)

    def close(self) -> None:
        for end in self._open.values():
            with suppress(KeyError):
                self._channel.selector.unregister(end)
            end.close()
        self._open.clear()

    def _to_guest(self, number: int) -> None:
        try:
            data = self._open[number].recv(32000)
        except OSError:
            data = b""
        self._channel.send({"op": "data", "connection": number}, data)
        if not data:
            self._channel.selector.unregister(self._open[number])
            self._side_closed(number)

    def _side_closed(self, number: int) -> None:
        if number not in self._half_closed:
            self._half_closed.add(number)
            return
        self._half_closed.remove(number)
        with suppress(KeyError):
            self._channel.selector.unregister(self._open[number])
        self._open.pop(number).close()
        self._channel.send({"op": "close", "connection": number})
