"""The connection to the agent in a user's disk image: one SSH session on loopback, with a pinned key."""

import base64
import hashlib
import logging
import re
import select
import shlex
import socket
import threading
from collections.abc import Callable
from contextlib import suppress

import paramiko

from testbed.base import text
from testbed.errors import GuestLost, UsageError
from testbed.plan.tables.guest import SshTable
from testbed.vm.agent import ssh_key
from testbed.vm.machine import Vm

_HOME = "/run/testbed-agent"
_STEP_SECONDS = 60
_CONNECT_SECONDS, _MAX_PENDING_CONNECTIONS = 5, 4
_CHUNK = 32768

# Several handshakes fail while a guest boots, and paramiko would print a traceback for each.
logging.getLogger("paramiko").addHandler(logging.NullHandler())


def forwarded_port(vm: Vm) -> int:
    table = vm.ask("human-monitor-command", {"command-line": "info usernet"})
    if found := re.search(r"HOST_FORWARD\]\s+\d+\s+127\.0\.0\.1\s+(\d+)", str(table)):
        return int(found[1])
    raise GuestLost("QEMU did not forward a port to the guest's sshd.")


class Session:
    """An SSH session that logs in once the guest is up, starts the agent, and relays the socket `line`."""

    def __init__(self, login: SshTable, port: int, agent: bytes) -> None:
        self._agent = agent
        self.failure: Exception | None = None
        self.line, self._relay_socket = socket.socketpair()
        self._login, self._port, self._key = login, port, ssh_key.load(login.key)
        self._closed = threading.Event()
        self._transport: paramiko.Transport | None = None
        self._last_problem = "nothing answered on port 22"
        threading.Thread(target=self._run, name="ssh", daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        if self._transport:
            self._transport.close()

    def why_silent(self, seconds: float) -> str:
        return (
            f"the disk image was not reached over SSH in {seconds:.0f} s: {self._last_problem}. "
            "It must boot from a virtio disk, use DHCP on a virtio network card, and start sshd."
        )

    def _run(self) -> None:
        try:
            while not self._closed.is_set():
                if channel := self._attempt():
                    self._relay(channel)
                    return
        except Exception as error:  # `Guest` raises it, in the thread that uses the guest
            self.failure = None if self._closed.is_set() else error
        finally:
            self.close()
            self._relay_socket.close()

    def _attempt(self) -> paramiko.Channel | None:
        if not (connection := self._connect()):
            return None
        self._transport = transport = paramiko.Transport(connection)
        transport.banner_timeout = transport.handshake_timeout = transport.auth_timeout = _STEP_SECONDS
        try:
            self._verify_host(transport)
            self._authenticate(transport)
            channel = transport.open_session(timeout=_STEP_SECONDS)
            channel.exec_command(_start_command(self._login.user, len(self._agent)))
        except (paramiko.SSHException, OSError, EOFError) as error:
            self._last_problem = f"sshd hung up ({text.tail(repr(error), 1)})"
            transport.close()
            self._closed.wait(1)
            return None
        self._last_problem = "the login worked, but the agent did not start"
        return channel

    def _connect(self) -> socket.socket | None:
        """Return a connection on which sshd has answered, or None if the session is closed first.

        QEMU accepts at once, then retries the booting guest at ever longer intervals, so new connections are
        opened beside the old. They are few, and none is abandoned: each starts an sshd, and many would starve
        a slow guest.
        """
        waiting: list[socket.socket] = []
        try:
            while not self._closed.is_set():
                if len(waiting) < _MAX_PENDING_CONNECTIONS:
                    with suppress(OSError):
                        waiting.append(socket.create_connection(("127.0.0.1", self._port), _STEP_SECONDS))
                        waiting[-1].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                for connection in _readable(waiting, _CONNECT_SECONDS * max(1, len(waiting))):
                    waiting.remove(connection)
                    with suppress(OSError):
                        if connection.recv(1, socket.MSG_PEEK):
                            return connection
                    connection.close()
                    self._closed.wait(0.5)
            return None
        finally:
            for connection in waiting:
                connection.close()

    def _verify_host(self, transport: paramiko.Transport) -> None:
        kind, pinned = self._login.host_key.split()
        options, prefix = transport.get_security_options(), "rsa-sha2" if kind == "ssh-rsa" else kind
        # A server shows one of its several keys, by our order of preference.
        options.key_types = sorted(options.key_types, key=lambda name: not name.startswith(prefix))
        transport.start_client(timeout=2 * _STEP_SECONDS)
        shown, expected = transport.get_remote_server_key().asbytes(), base64.b64decode(pinned)
        if shown != expected:
            raise UsageError(
                f"guest.ssh.host_key: the guest's host key is {_fingerprint(shown)}, and the plan pins "
                f"{_fingerprint(expected)}. Nothing was sent to it. Pin the key in the image's /etc/ssh."
            )

    def _authenticate(self, transport: paramiko.Transport) -> None:
        try:
            transport.auth_publickey(self._login.user, self._key)
        except paramiko.AuthenticationException:
            if not transport.is_active():  # as PAM does to ordinary users until the boot is over
                raise
        if not transport.is_authenticated():
            raise UsageError(
                f"guest.ssh: the guest refused {self._login.key} for the user {self._login.user!r}. "
                "Check the user, and its authorized_keys in the image."
            )

    def _relay(self, channel: paramiko.Channel) -> None:
        with suppress(OSError, EOFError):  # the agent's stderr, read below, explains more
            channel.sendall(self._agent)
        threading.Thread(target=_copy, args=(self._relay_socket.recv, channel.sendall), daemon=True).start()
        started = _copy(channel.recv, self._relay_socket.sendall)
        stderr = b""
        channel.settimeout(5)
        with suppress(OSError):
            while len(stderr) < _CHUNK and (more := channel.recv_stderr(_CHUNK)):
                stderr += more
        details = text.tail(text.decode(stderr))
        if started:
            raise GuestLost(f"the SSH session to the guest ended. {details}".strip())
        raise UsageError(
            "guest.image: the agent did not start in it. It needs Python 3.9, tar, overlayfs, and for a user "
            f"other than root, sudo with no password.\n{details}"
        )


def _readable(connections: list[socket.socket], seconds: float) -> list[socket.socket]:
    poll = select.poll()
    for connection in connections:
        poll.register(connection, select.POLLIN)
    ready = dict(poll.poll(seconds * 1000))
    return [connection for connection in connections if connection.fileno() in ready]


def _copy(receive: Callable[[int], bytes], send: Callable[[bytes], None]) -> bool:
    """Copy data until either side ends. Return whether it may have included the agent's greeting."""
    greeted = False
    with suppress(OSError, EOFError, paramiko.SSHException):
        while data := receive(_CHUNK):
            greeted = greeted or b"\0" in data  # a login script may print too, but only text
            send(data)
    return greeted


def _fingerprint(key: bytes) -> str:
    """Return a key's fingerprint, as `ssh-keygen -l` prints it."""
    return "SHA256:" + base64.b64encode(hashlib.sha256(key).digest()).decode().rstrip("=")


def _start_command(user: str, agent_bytes: int) -> str:
    script = (
        f"PATH=$PATH:/usr/sbin:/sbin; mkdir -p {_HOME} && head -c {agent_bytes} | tar -xmf - -C {_HOME} "
        f"&& cd / && PYTHONPATH={_HOME} exec python3 -S -m agent ssh"
    )
    return shlex.join([*([] if user == "root" else ["sudo", "-n"]), "sh", "-c", script])
