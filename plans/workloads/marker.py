"""Marks over the socket. Starting the `mark` command would give a server's timers time to save the record."""

import os
import socket


def mark(*words: str) -> None:
    with socket.socket(socket.AF_UNIX) as host:
        host.connect(os.environ["TESTBED_MARKS"])
        host.sendall(" ".join(words).encode() + b"\n")
        if (reply := host.recv(4096)) != b"ok\n":
            raise RuntimeError(f"the mark was refused: {reply!r}")
