"""A Redis server with an append-only file, under the policy that $APPENDFSYNC names."""

import os
import socket
import sys
import time

from marker import mark

SOCKET = "/run/redis.sock"
REPAIR = "echo y | redis-check-aof --fix appendonlydir/appendonly.aof.manifest >&2"


class DidNotStart(Exception):
    """The server exited before it took a command. It has said why."""


class Redis:
    """A Redis server on /data, and a connection to it."""

    def __init__(self) -> None:
        options = ["--port", "0", "--unixsocket", SOCKET, "--dir", "/data", "--save", ""]
        options += ["--appendonly", "yes", "--appendfsync", os.environ["APPENDFSYNC"]]
        to_stderr = [(os.POSIX_SPAWN_DUP2, 2, 1)]
        self.pid = os.posix_spawnp("redis-server", ["redis-server", *options], {}, file_actions=to_stderr)
        line = socket.socket(socket.AF_UNIX)
        while line.connect_ex(SOCKET):
            self._pause()
        self._stream = line.makefile("rw", newline="\r\n")
        while not self._has_loaded():
            self._pause()

    def ask(self, command: str) -> list[str]:
        return self._parse(self._send(command))

    def _has_loaded(self) -> bool:
        """The server listens before it reads its log, and hangs up if it then refuses that."""
        try:
            return self._send("DBSIZE").startswith(":")
        except ConnectionError:
            return False

    def _send(self, command: str) -> str:
        print(command, file=self._stream, flush=True)
        return self._line()

    def _line(self) -> str:
        return self._stream.readline().rstrip()

    def _parse(self, head: str) -> list[str]:
        if head.startswith("*"):
            return [word for _ in range(int(head[1:])) for word in self._parse(self._line())]
        if head.startswith("$"):
            return [self._line()]
        if not head.startswith("+"):
            sys.exit(f"redis-server answered {head!r}")
        return [head[1:]]

    def _pause(self) -> None:
        if os.waitpid(self.pid, os.WNOHANG)[0]:
            raise DidNotStart
        time.sleep(0.05)


def setup() -> None:
    Redis().ask("SET key0 v0")  # the server syncs when it is ended


def run() -> None:
    redis = Redis()
    for key, value in [("key1", "v1"), ("key2", "v2"), ("key1", "v3"), ("key3", "v4")]:
        mark("begin", key, value)
        redis.ask(f"SET {key} {value}")
        mark("ack", key, value)


def recover() -> None:
    try:
        redis = Redis()
    except DidNotStart:
        # A crash during an append can leave zeroes at the end of the log. Redis refuses that, and asks for this.
        if os.system(REPAIR):
            raise
        redis = Redis()
    for key in redis.ask("KEYS *"):
        print(key, *redis.ask(f"GET {key}"))


if __name__ == "__main__":
    {"setup": setup, "run": run, "recover": recover}[sys.argv[1]]()
