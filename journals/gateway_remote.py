"""The gateway's client for its destination. Each call returns the destination's answer, or SILENCE."""

import json
import os
import socket

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Answer = dict[str, Any]

SILENCE: "Answer" = {"state": "silence", "reason": "the destination did not answer"}
# The timeout for calls that change nothing, where giving up early would gain nothing.
PATIENCE_SECONDS = 120

_PATHS = {
    "read": "/balance",
    "setting": "/settings",
    "release": "/releases",
    "ssh-release": "/releases",
    "upload": "/uploads",
    "purchase": "/purchases",
}


def approve(kind: str, operation: str, payload: bytes) -> "Answer":
    return _http(f"POST /approvals{_PATHS[kind]}", {"Idempotency-Key": operation}, payload)


def send(kind: str, operation: str, approval: str, payload: bytes, midway: "Callable[[], None]") -> "Answer":
    """Send an action. `midway` is called when part of the request has gone out."""
    timeout = int(os.environ["TIMEOUT"])
    if kind == "ssh-release":
        return _ssh(["release", operation, approval], payload, timeout, midway)
    request = f"{'GET' if kind == 'read' else 'POST'} {_PATHS[kind]}"
    return _http(request, {"Idempotency-Key": operation, "Approval": approval}, payload, timeout, midway)


def lookup(kind: str, operation: str) -> "Answer":
    return _ssh(["status", operation]) if kind == "ssh-release" else _http(f"GET /operations/{operation}")


def search(folder: str, digest: str, uploader: str) -> "Answer":
    return _http(f"GET /operations?folder={folder}&digest={digest}&uploader={uploader}")


def wait(seconds: int) -> "Answer":
    """Advance the destination's logical clock. A gateway in production would sleep here."""
    return _http(f"POST /wait?seconds={seconds}")


def target(kind: str) -> str:
    return "ssh release" if kind == "ssh-release" else os.environ["TESTBED_DESTINATION"] + _PATHS[kind]


def _http(
    request: str,
    headers: dict[str, str] | None = None,
    body: bytes = b"",
    timeout: int = PATIENCE_SECONDS,
    midway: "Callable[[], None] | None" = None,
) -> "Answer":
    """Make one request on a bare socket: importing http.client would double an emulated recovery's time."""
    address = os.environ["TESTBED_DESTINATION"].removeprefix("http://")
    host, port = address.split(":")
    fields = {
        "Host": address,
        "Authorization": f"Bearer {os.environ['TESTBED_DESTINATION_TOKEN']}",
        "Content-Length": str(len(body)),
        "Connection": "close",
        **(headers or {}),
    }
    head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    message = f"{request} HTTP/1.1\r\n{head}\r\n".encode() + body
    try:
        with socket.socket() as channel:
            channel.settimeout(timeout)
            channel.connect((host, int(port)))
            if midway:
                channel.sendall(message[:-4])
                midway()
            channel.sendall(message[-4:] if midway else message)
            reply = b"".join(iter(lambda: channel.recv(65536), b""))
    except OSError:
        return SILENCE
    return _parse(reply.partition(b"\r\n\r\n")[2])


def _ssh(
    command: list[str],
    payload: bytes = b"",
    timeout: int = PATIENCE_SECONDS,
    midway: "Callable[[], None] | None" = None,
) -> "Answer":
    import subprocess

    # The host key is pinned, and handed over in memory so that nothing of the connection is left on disk.
    with open(os.memfd_create("known_hosts"), "w") as known:
        print("destination", os.environ["TESTBED_DESTINATION_HOST_KEY"], file=known, flush=True)
        options = [
            f"UserKnownHostsFile=/proc/{os.getpid()}/fd/{known.fileno()}",
            "HostKeyAlias=destination",
            "StrictHostKeyChecking=yes",
            "BatchMode=yes",
            "LogLevel=QUIET",
        ]
        line = ["ssh", "-F", "none", *(f"-o{option}" for option in options)]
        line += [os.environ["TESTBED_DESTINATION_SSH"], *command]
        pipe = subprocess.PIPE
        with subprocess.Popen(line, stdin=pipe, stdout=pipe, stderr=pipe) as client:
            # The command says when it has started, so the handshake does not count towards the timeout.
            if midway and client.stderr and client.stderr.readline():
                midway()
            try:
                return _parse(client.communicate(payload, timeout)[0])
            except subprocess.TimeoutExpired:
                client.kill()
                return SILENCE


def _parse(text: bytes) -> "Answer":
    try:
        answer: Answer = json.loads(text)
    except ValueError:
        return SILENCE
    return answer
