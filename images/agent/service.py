"""The agent's loop, and the requests that need no disk. Each request names a method, and gets one reply."""

from __future__ import annotations

import os
import sys

from agent import files, linux, paths, places
from agent.channel import Channel
from agent.sandbox import Sandbox

TYPE_CHECKING = False  # importing `typing` would slow every boot
if TYPE_CHECKING:
    from typing import Any

    Request = dict[str, Any]
    Reply = dict[str, object]

REPLY_BYTES = 1 << 19

_UPLOAD = paths.HOME + "/upload.tar"


class Service:
    """Carries out the host's requests, one at a time."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._bytecode = b""

    def serve(self) -> None:
        self._channel.greet()
        while True:
            request, blob = self._channel.receive()
            if request["op"] in ("reply", "data", "close", "end", "resume"):
                continue  # meant for a command that has just ended
            try:
                reply = getattr(self, str(request["op"]))(request, blob)
            except Exception as error:
                reply = {"error": f"{request['op']}: {error}"}
            blob = reply.pop("blob", b"")
            self._channel.send({"event": "done", **reply}, blob)

    def upload(self, request: Request, chunk: bytes) -> Reply:
        """A tar file, in chunks; an empty one ends it."""
        with open(_UPLOAD, "ab") as file:
            file.write(chunk)
        if chunk:
            return {}
        Sandbox.drop_the_idle_one()
        reply = self.tool({"words": ["tar", "-xpmf", _UPLOAD, "--no-same-owner", "-C", paths.PAYLOAD]}, b"")
        os.unlink(_UPLOAD)
        return reply

    def speed_up_mark(self, request: Request, program: bytes) -> Reply:
        path = paths.MARK
        if request["root"] == paths.CONTAINER:
            from agent.container import resolved

            path = resolved(paths.CONTAINER, os.path.dirname(path)) + "/mark"
        Sandbox.drop_the_idle_one()
        os.rename(paths.PAYLOAD + path, f"{paths.PAYLOAD}{path}-in-python")
        with open(os.open(paths.PAYLOAD + path, os.O_WRONLY | os.O_CREAT, 0o755), "wb") as file:
            file.write(program)
        return {}

    def arrange(self, request: Request, _: bytes) -> Reply:
        """Where commands are to find the volumes, and further folders of the first."""
        wanted = [volume["path"] for volume in request["volumes"]]
        if wanted != places.volumes or request["folders"] or places.outside:
            Sandbox.drop_the_idle_one()
            places.arrange(wanted, request["folders"], request["root"])
        return {"mounts": list(map(places.in_data, places.volumes)), "has_outside": bool(places.outside)}

    def compile(self, request: Request, source: bytes) -> Reply:
        """Compile a module, for `bytecode` to hand out. A child does it, since a huge one may use up the memory."""
        from agent.bytecode import compiled

        reading, writing = os.pipe()
        if not (pid := os.fork()):
            try:
                with open(writing, "wb") as pipe:
                    pipe.write(compiled(request["path"], source))
                os._exit(0)
            finally:
                os._exit(1)
        os.close(writing)
        with open(reading, "rb") as output:
            made = output.read()
        self._bytecode = b"" if os.waitpid(pid, 0)[1] else made
        return {}

    def bytecode(self, request: Request, _: bytes) -> Reply:
        """The next chunk of what was last compiled; an empty one ends it."""
        chunk, self._bytecode = self._bytecode[:REPLY_BYTES], self._bytecode[REPLY_BYTES:]
        return {"blob": chunk}

    def tool(self, request: Request, _: bytes) -> Reply:
        """Run one of the system's own programs, such as mkfs, outside any sandbox."""
        reading, writing = os.pipe()
        actions = [(os.POSIX_SPAWN_DUP2, writing, 1), (os.POSIX_SPAWN_DUP2, writing, 2)]
        with open(reading, "rb") as output:
            try:
                pid = os.posix_spawnp(request["words"][0], request["words"], os.environ, file_actions=actions)
            except OSError as error:
                return {"status": 127, "output": f"{request['words'][0]}: {error.strerror}"}
            finally:
                os.close(writing)
            printed = output.read()[-16384:].decode(errors="replace")
        return {"status": os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), "output": printed}

    def change(self, request: Request, data: bytes) -> Reply:
        try:
            files.change(paths.DATA, request["steps"], data)
        except OSError as error:
            return {"failure": error.strerror}
        return {}


def prepare() -> None:
    os.umask(0o022)
    os.environ["PATH"] = paths.SEARCH
    null = os.open("/dev/null", os.O_RDONLY)
    os.dup2(null, 0)
    for folder in (paths.DATA, paths.PAYLOAD, paths.SANDBOX, paths.SHARED):
        os.makedirs(folder, exist_ok=True)
    linux.mount(paths.HOME, paths.HOME, flags=linux.MS_BIND)
    linux.mount("", paths.HOME, flags=linux.MS_SHARED)  # so that an idle sandbox holds no test disk
    linux.mount("tmpfs", paths.PAYLOAD, "tmpfs", options="mode=755")
    for folder in ("data", "files", "usr/bin"):
        os.makedirs(f"{paths.PAYLOAD}/{folder}")
    with open(os.open(paths.PAYLOAD + paths.MARK, os.O_WRONLY | os.O_CREAT, 0o755), "w") as mark:
        mark.write(f"#!{sys.executable} -IS\n{linux.read(os.path.dirname(__file__) + '/mark.py')}\n")
