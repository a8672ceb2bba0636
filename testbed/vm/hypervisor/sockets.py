"""Unix sockets to and from a hypervisor. Each wait calls `watch`, which raises if the guest is lost."""

import select
import socket
import time
from collections.abc import Callable
from pathlib import Path

from testbed.errors import GuestLost

_TIMEOUT_SECONDS = 300


def listening(path: Path) -> socket.socket:
    path.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(str(path))
    listener.listen()
    return listener


def accept(listener: socket.socket, watch: Callable[[], None]) -> socket.socket:
    poll = select.poll()
    poll.register(listener, select.POLLIN)
    wait_until(lambda: bool(poll.poll(100)), watch)
    return listener.accept()[0]


def connect(path: Path, watch: Callable[[], None]) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    try:
        wait_until(lambda: connection.connect_ex(str(path)) == 0, watch)
    except BaseException:
        connection.close()
        raise
    return connection


def wait_until(ready: Callable[[], bool], watch: Callable[[], None]) -> None:
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while not ready():
        watch()
        if time.monotonic() > deadline:
            raise GuestLost(f"the hypervisor did not answer in {_TIMEOUT_SECONDS} s.")
        time.sleep(0.005)
