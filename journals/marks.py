"""Marks from Python, over the same socket that the `mark` command uses."""

import _socket  # `socket` would add a tenth of a second of imports in an emulated guest
import os


def begin(key: str, value: str | None, evidence: str | None = None) -> None:
    """Mark that this value is about to be stored. A value of None is a deletion."""
    _record("begin", key, value, evidence)


def ack(key: str, value: str | None, evidence: str | None = None) -> None:
    """Mark that this value is saved: from now on it must survive a crash."""
    _record("ack", key, value, evidence)


def point(name: str) -> None:
    _send(f"point {name}")


class Batch:
    """Records that are begun one by one, and acknowledged together."""

    def __init__(self) -> None:
        self._waiting: list[tuple[str, str, str | None]] = []

    def begin(self, key: str, value: str, evidence: str | None = None) -> None:
        begin(key, value, evidence)
        self._waiting.append((key, value, evidence))

    def ack(self) -> None:
        for record in self._waiting:
            ack(*record)
        self._waiting.clear()


def _record(verb: str, key: str, value: str | None, evidence: str | None) -> None:
    label = f" --evidence {evidence}" if evidence else ""
    _send(f"{verb}{label} {key} {'--deleted' if value is None else value}")


def _send(line: str) -> None:
    channel = _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM)
    try:
        channel.connect(os.environ["TESTBED_MARKS"])
        channel.sendall(line.encode() + b"\n")
        reply = channel.recv(4096)
    finally:
        channel.close()
    if reply != b"ok\n":
        raise RuntimeError(f"the mark {line!r} was refused: {reply.decode(errors='replace').strip()}")
