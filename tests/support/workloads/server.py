"""A daemon with a thread for each file. It tells a FIFO once every thread has acknowledged, and stays."""

import os
import signal
import socket
import threading


def mark(host, line):
    host.sendall(line.encode() + b"\n")
    assert host.recv(99) == b"ok\n"


def store(name, all_begun):
    with socket.socket(socket.AF_UNIX) as host, open(name, "r+b", 0) as file:
        host.connect(os.environ["TESTBED_MARKS"])
        mark(host, f"begin {name} new")
        all_begun.wait()
        file.write(b"new\n")
        if name != os.environ["FORGETFUL"]:
            os.fdatasync(file.fileno())
        mark(host, f"ack {name} new")


def shut_down(*_):
    os.sync()
    os._exit(0)


if __name__ == "__main__":
    barrier = threading.Barrier(3)
    signal.signal(signal.SIGTERM, shut_down)
    threads = [threading.Thread(target=store, args=[name, barrier]) for name in "abc"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    with open("/tmp/done", "w") as done:
        done.write("done\n")
    signal.pause()
