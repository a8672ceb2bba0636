"""One running destination: its service, its two ports, and what a workload needs to reach them."""

import secrets
import socket
from collections.abc import Callable, Mapping
from typing import Self

from testbed.destination import http, ssh
from testbed.destination.ledger import Event
from testbed.destination.listener import Listener
from testbed.destination.service import Service
from testbed.errors import TestbedError
from testbed.judge.evidence import WrongAction
from testbed.plan.tables.destination import DestinationTable

GUEST_HTTP_PORT = 8470
GUEST_SSH_PORT = 8422


class Destination:
    """A destination server, which listens for the length of a `with` block.

    `record` is called with each event before the client gets its answer.
    """

    def __init__(self, table: DestinationTable, record: Callable[[Event], None] | None = None) -> None:
        self.service = Service(table, record)
        # The token keeps out the host's other users, and anything left over from an earlier check.
        token = secrets.token_hex(16)
        key = ssh.host_key()
        self._protocols: dict[int, Callable[[socket.socket], object]] = {
            GUEST_HTTP_PORT: lambda connection: http.Handler(connection, self.service, token),
            GUEST_SSH_PORT: lambda connection: ssh.serve(connection, self.service, token, key),
        }
        self._listeners: dict[int, Listener] = {}
        self.environment: Mapping[str, str] = {
            "TESTBED_DESTINATION": f"http://127.0.0.1:{GUEST_HTTP_PORT}",
            "TESTBED_DESTINATION_TOKEN": token,
            "TESTBED_DESTINATION_SSH": f"ssh://{token}@127.0.0.1:{GUEST_SSH_PORT}",
            "TESTBED_DESTINATION_HOST_KEY": f"{key.get_name()} {key.get_base64()}",
        }

    def __enter__(self) -> Self:
        for port, serve in self._protocols.items():
            self._listeners[port] = Listener(serve, self.service.guard)
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        while self._listeners:
            self._listeners.popitem()[1].close()
        # The destination's failure comes first, since it may have caused the workload's.
        if (failure := self.service.guard.failure) and (error is None or isinstance(error, TestbedError)):
            raise failure

    @property
    def ports(self) -> Mapping[int, int]:
        """A map from each port on the guest's loopback to the real one on the host's."""
        return {port: listener.port for port, listener in self._listeners.items()}

    def wrong_actions(self, recovered: Mapping[str, str]) -> list[WrongAction]:
        """What the six checks find, once `recover` has run against this destination and printed these."""
        return self.service.wrong_actions(recovered)
