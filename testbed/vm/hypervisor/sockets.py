"""Meeting a hypervisor on a Unix socket. `watch` raises once there is no hope left."""

import select
import socket
import time
from collections.abc import Callable
from pathlib import Path

from testbed.errors import GuestLost

_SECONDS = 300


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
    line = socket.socket(socket.AF_UNIX)
    try:
        wait_until(lambda: line.connect_ex(str(path)) == 0, watch)
    except BaseException:
        line.close()
        raise
    return line


def wait_until(ready: Callable[[], bool], watch: Callable[[], None]) -> None:
    deadline = time.monotonic() + _SECONDS
    while not ready():
        watch()
        if time.monotonic() > deadline:
            raise GuestLost(f"the hypervisor did not answer in {_SECONDS} s.")
        time.sleep(0.005)
