"""The agent's loop on the host. It has no disk: /data is a tmpfs, which is made anew for each check."""

from __future__ import annotations

import json
import os
import sys
from contextlib import suppress

from agent import container, linux, mounts, paths, service
from agent.channel import Channel
from agent.command import Command
from agent.native.accesses import Accesses
from agent.native.watcher import Watcher

TYPE_CHECKING = False
if TYPE_CHECKING:
    from agent.service import Reply, Request

_START = paths.HOME + "/start"
_CONTAINER = "/run/container"  # where the host has put a container's root
_NO_NAMESPACES = "/proc/sys/user/max_user_namespaces"
_MAX_REPLY_BYTES = 3 << 19


class NativeAgent(service.Service):
    def __init__(self, channel: Channel, memory: int, disk_size: int) -> None:
        super().__init__(channel)
        self._memory = memory
        self._disk_size = disk_size
        self._notes = os.memfd_create("accesses")  # each command's watcher adds to it
        self._paths: dict[int, list[bytes]] = {}
        mounts.limit_each_layer(memory)
        os.mkdir(_START)

    def hello(self, request: Request, _: bytes) -> Reply:
        return {"python": sys.implementation.cache_tag}

    def enter_container(self, request: Request, _: bytes) -> Reply:
        container.prepare(_CONTAINER, "", linux.MS_BIND)
        return {}

    def lay_out(self, request: Request, _: bytes) -> Reply:
        """A new /data: empty, or as `keep` has last found it."""
        self._renew(paths.DATA)
        return self._copy(_START, paths.DATA) if request["as_kept"] else {"status": 0}

    def keep(self, request: Request, _: bytes) -> Reply:
        self._renew(_START)
        return self._copy(paths.DATA, _START)

    def watch(self, request: Request, _: bytes) -> Reply:
        os.ftruncate(self._notes, 0)
        os.lseek(self._notes, 0, os.SEEK_SET)
        self._paths = {}
        self._note_the_names(os.fsencode(paths.DATA), b"", os.stat(paths.DATA).st_ino)
        return {}

    def accesses(self, request: Request, _: bytes) -> Reply:
        """What the commands have done since `watch`, by the paths that the files had then."""
        found = Accesses.load(os.pread(self._notes, os.fstat(self._notes).st_size, 0))
        reply = json.dumps(found.by_path(self._paths)).encode()
        return {"blob": reply if len(reply) < _MAX_REPLY_BYTES else b"{}"}

    def execute(self, request: Request, _: bytes) -> Reply:
        watcher = Watcher(self._notes, self._memory, self._disk_size)
        return {**Command(self._channel, request, watcher=watcher).serve(), "oom": False}

    def _renew(self, place: str) -> None:
        with suppress(OSError):
            linux.unmount(place, linux.MNT_DETACH)
        linux.mount("tmpfs", place, "tmpfs", options=f"mode=755,size={self._disk_size}")

    def _copy(self, source: str, target: str) -> Reply:
        return self.tool({"words": ["cp", "-a", source + "/.", target]}, b"")

    def _note_the_names(self, folder: bytes, path: bytes, inode: int) -> None:
        self._paths[inode] = [path]
        for entry in os.scandir(folder):
            own = os.path.join(path, entry.name)
            if entry.is_dir(follow_symlinks=False):
                self._note_the_names(entry.path, own, entry.inode())
            else:
                self._paths.setdefault(entry.inode(), []).append(own)


def main(memory: int, disk_size: int) -> None:
    fd = os.dup(0)
    service.prepare()
    with open(_NO_NAMESPACES, "w") as setting:  # in one of its own, a command could mount again
        setting.write("0")
    NativeAgent(Channel(fd, fd), memory, disk_size).serve()


main(*map(int, sys.argv[1:]))
