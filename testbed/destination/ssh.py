"""The destination's SSH interface: the commands `release` and `status`. It runs nothing on the host."""

import functools
import hmac
import io
import logging
import socket
import threading

import paramiko
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from paramiko import common

from testbed.destination.service import (
    MAX_BODY_BYTES,
    Answer,
    BadRequest,
    Service,
    Silence,
    check_size,
    encoded,
)

_EXIT_STATUS = {"rejected": 1, "invalid": 2, "conflict": 3, "unavailable": 4}
# paramiko logs a traceback whenever a client disconnects abruptly, as every crashed guest does.
_LOG = logging.getLogger(__name__)
_LOG.addHandler(logging.NullHandler())
_LOG.propagate = False


@functools.cache
def host_key() -> paramiko.Ed25519Key:
    text = Ed25519PrivateKey.generate().private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
    )
    return paramiko.Ed25519Key.from_private_key(io.StringIO(text.decode()))


def serve(connection: socket.socket, service: Service, token: str, key: paramiko.PKey) -> None:
    transport = paramiko.Transport(connection)
    transport.set_log_channel(_LOG.name)
    transport.add_server_key(key)
    # An emulated guest on a busy host can be slow to finish a handshake.
    transport.banner_timeout = transport.handshake_timeout = 600
    transport.start_server(threading.Event(), _Server(service, token))
    transport.join()


class _Server(paramiko.ServerInterface):
    """The handler of one SSH connection. The user name is the token, so a client needs no key or prompt."""

    def __init__(self, service: Service, token: str) -> None:
        self._service = service
        self._token = token
        self._awaiting_command: set[int] = set()

    def check_auth_none(self, username: str) -> int:
        known = hmac.compare_digest(username.encode(), self._token.encode())
        return common.AUTH_SUCCESSFUL if known else common.AUTH_FAILED

    def check_auth_password(self, username: str, password: str) -> int:
        return self.check_auth_none(username)

    def check_channel_request(self, kind: str, chanid: int) -> int:
        if kind != "session":
            return common.OPEN_FAILED_ADMINISTRATIVELY_PROHIBITED
        self._service.guard.use("SSH sessions")
        self._awaiting_command.add(chanid)
        return common.OPEN_SUCCEEDED

    def check_channel_exec_request(self, channel: paramiko.Channel, command: bytes) -> bool:
        if channel.get_id() not in self._awaiting_command:
            return False
        self._awaiting_command.remove(channel.get_id())
        words = command.decode(errors="replace").split(maxsplit=3)
        with self._service.guard.noting_failure():
            threading.Thread(target=self._run, args=(channel, words), daemon=True).start()
        return True

    def _run(self, channel: paramiko.Channel, words: list[str]) -> None:
        transport = channel.get_transport()
        with self._service.guard.serving(OSError, EOFError, paramiko.SSHException):
            # A round trip, so that paramiko has accepted the command before the channel can close.
            transport.global_request("keepalive@openssh.com")
            try:
                answer = self._answer(channel, words)
            except BadRequest as error:
                answer = {"state": "invalid", "reason": str(error)}
            if answer == "drop":
                transport.close()
            elif isinstance(answer, dict):
                channel.sendall(encoded(answer))
                channel.send_exit_status(_EXIT_STATUS.get(answer["state"], 0))
                channel.close()
        if self._service.guard.failure:
            transport.close()  # or the client would wait for its answer

    def _answer(self, channel: paramiko.Channel, words: list[str]) -> Answer | Silence:
        match words:
            case ["release", operation, approval]:
                channel.sendall_stderr(b"reading the payload\n")
                body = channel.makefile("rb").read(MAX_BODY_BYTES + 1)
                check_size(len(body))
                return self._service.submit("release", operation, approval, body, ssh=True)
            case ["status", operation]:
                return self._service.lookup(operation)
        raise BadRequest("the commands are: release OPERATION_ID APPROVAL < PAYLOAD, and status OPERATION_ID")
