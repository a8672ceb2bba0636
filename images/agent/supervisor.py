"""The agent's end of the supervisor (images/supervisor/), which takes the place of a sandbox's first process."""

from __future__ import annotations

import fcntl
import os
import socket

from agent import paths, places

PIPE_BYTES = 1 << 20

_PROGRAM = paths.HOME + "/supervisor"
_SET_PIPE_SIZE = 1031  # Python names it only from 3.10


class Supervisor:
    """`records` is the pipe with its record. It sends a byte on `doorbell` when it pauses, and waits for one."""

    @staticmethod
    def install(program: bytes) -> None:
        with open(os.open(_PROGRAM, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o700), "wb") as file:
            file.write(program)

    def __init__(self, options: list[str], devices: list[str]) -> None:
        self._program = os.open(_PROGRAM, os.O_RDONLY)
        self._options = options
        self._disks = [" ".join(devices), places.for_the_supervisor()]
        self.records, self._writing = os.pipe()
        os.set_blocking(self.records, False)
        fcntl.fcntl(self.records, _SET_PIPE_SIZE, PIPE_BYTES)
        self.doorbell, self._ringing = socket.socketpair()

    def become(self, command: str, environment: dict[str, str], output: list[int], report: int) -> None:
        """In the sandbox's first process."""
        for source, target in ((os.open("/dev/null", os.O_RDONLY), 0), (output[0], 1), (output[1], 2)):
            os.dup2(source, target)
        passed = (report, self._writing, self._ringing.fileno())
        for fd in passed:
            os.set_inheritable(fd, True)
        words = ["supervisor", *self._options, *map(str, passed), *self._disks, command]
        os.execve(self._program, words, environment)

    def started(self) -> None:
        """In the agent, which has no use for the supervisor's own ends."""
        os.close(self._program)
        os.close(self._writing)
        self._ringing.close()
