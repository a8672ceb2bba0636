"""Records of one block each, in a file written beforehand. $REACTION says what a failed sync leads to."""

import os
import socket
import sys

BLOCK = 4096


def mark(line):
    with socket.socket(socket.AF_UNIX) as host:
        host.connect(os.environ["TESTBED_MARKS"])
        host.sendall(line.encode() + b"\n")
        assert host.recv(99) == b"ok\n"


def save(fd, number):
    block = f"r{number} v{number}\n".encode().ljust(BLOCK, b"\0")
    os.pwrite(fd, block, number * BLOCK)
    try:
        os.fdatasync(fd)
    except OSError:
        reaction = os.environ["REACTION"]
        if reaction == "stop":
            raise
        if reaction == "rewrite":
            os.pwrite(fd, block, number * BLOCK)
        if reaction != "ignore":
            os.fdatasync(fd)


if __name__ == "__main__":
    fd = os.open(sys.argv[1], os.O_WRONLY)
    for number in range(2):
        mark(f"begin r{number} v{number}")
        save(fd, number)
        mark(f"ack r{number} v{number}")
