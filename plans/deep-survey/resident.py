"""Keeps a library's database open between operations, so that it reaches its own thresholds."""

import os
import sys
from collections.abc import Callable
from typing import Protocol

IS_SAFEST = os.environ["SETTING"] == "safest"
KEYS = (b"k1", b"k2", b"k3", b"k4")


class Store(Protocol):
    """Each further method is an operation, and takes its arguments as bytes."""

    def get(self, key: bytes) -> object: ...


def main(opened: Callable[[], Store]) -> None:
    if sys.argv[1] == "start":
        start(opened)
        return
    store = opened()
    for key in KEYS:
        print(key, store.get(key), flush=True)
    os._exit(0)


def start(opened: Callable[[], Store]) -> None:
    """Returns once the database is open. A child then answers ask.sh."""
    for name in ("/tmp/requests", "/tmp/answers"):
        os.mkfifo(name)
    is_open, says_so = os.pipe()
    if os.fork():
        os.close(says_so)
        sys.exit(not os.read(is_open, 1))
    store = opened()
    os.write(says_so, b".")
    with (
        open("/tmp/requests", "r+b", buffering=0) as pipe,
        open(pipe.fileno(), "rb", closefd=False) as requests,
    ):
        for line in requests:
            method, *arguments = line.split()
            with open("/tmp/answers", "w") as answers:
                getattr(store, method.decode())(*arguments)
                print("ok", file=answers)
