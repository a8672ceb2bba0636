"""Whether a command has left anything in its sandbox that a later one could find. Where in doubt, it has."""

from __future__ import annotations

import os
import select
import socket
from contextlib import suppress

from agent import linux

_ALL_GROUPS = 0xFFFFFFFF
_TABLES = ("/proc/sysvipc/shm", "/proc/sysvipc/sem", "/proc/sysvipc/msg", "/proc/net/dev")
_FIREWALLS = ("/sys/module/nf_tables", "/sys/module/x_tables")  # their rules show in none of the above
_TABLE_BYTES = 4096


class Leftovers:
    """In the sandbox's first process, before its first command."""

    def __init__(self, layers: dict[str, int]) -> None:
        self._as_built: list[object] | None = None
        self._changes = select.poll()
        with suppress(OSError):
            self._folders = [*layers.values(), _queues()]
            self._tables = [_open(path) for path in _TABLES]
            self._last_pid = os.open("/proc/sys/kernel/ns_last_pid", os.O_WRONLY)
            self._network = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE)
            self._network.bind((0, _ALL_GROUPS))
            self._changes.register(self._network, select.POLLIN)
            self._changes.register(_open("/proc/self/mounts"), select.POLLPRI)
            self._as_built = self._look()

    def begin(self) -> None:
        """Just before a command, which then gets the process id that the first one had."""
        if self._as_built:
            self._changes.poll(0)  # the test disk's mount is no change of the command's
            os.pwrite(self._last_pid, b"1", 0)

    def are_none(self) -> bool:
        """Once all its processes are gone."""
        if not self._as_built or self._changes.poll(0) or any(map(os.path.exists, _FIREWALLS)):
            return False
        return self._look() == self._as_built

    def _look(self) -> list[object]:
        """Each layer is a filesystem of its own, so its free space tells of a change at any depth."""
        folders = [(os.listdir(fd), os.fstat(fd)[:6], os.fstatvfs(fd)) for fd in self._folders]
        return [os.uname(), folders, [os.pread(fd, _TABLE_BYTES, 0) for fd in self._tables]]


def _open(path: str) -> int:
    return os.open(path, os.O_RDONLY)


def _queues() -> int:
    """The folder of the POSIX message queues. No command sees it mounted."""
    linux.mount("mqueue", "/data", "mqueue")
    try:
        return _open("/data")
    finally:
        linux.unmount("/data", linux.MNT_DETACH)
