"""The agent's loop. Each request names a method of `Agent`, and gets one reply."""

from __future__ import annotations

import fcntl
import json
import os
import resource
import sys
import time
from contextlib import suppress

from agent import files, linux, paths, testdisk, tree
from agent.channel import Channel
from agent.command import Command
from agent.holders import Holders
from agent.journal_probe import JournalProbe
from agent.lookups import Lookups
from agent.sandbox import Sandbox
from agent.supervisor import Supervisor
from agent.unpacking import Unpacking

TYPE_CHECKING = False  # importing `typing` would slow every boot
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from agent.replay import Replay

    Request = dict[str, Any]
    Reply = dict[str, object]

_RNDRESEEDCRNG = 0x5207
_REPLY_BYTES = 1 << 19
_MAX_EVENT_BYTES = 3 << 19  # the host takes no longer message
_UPLOAD = paths.HOME + "/upload.tar"
_STOP_UDEV = "udevadm settle </dev/null; udevadm control --stop-exec-queue </dev/null"


class Agent:
    """Carries out the host's requests, one at a time."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._disks = testdisk.disks()
        self._holders = Holders()
        self._bytecode = b""
        self._probe: JournalProbe | None = None
        self._has_tried_probe = False
        self._pieces: set[int] | None = None
        self._unpacking: Unpacking | None = None
        self._lookups: Lookups | None = None
        self._replay: Replay | None = None
        self._listing: Iterator[dict[str, object]] = iter(())

    def hello(self, request: Request, entropy: bytes) -> Reply:
        """Guests restored from one saved guest would otherwise share a clock and their random numbers."""
        time.clock_settime(time.CLOCK_REALTIME, request["time"])
        with open("/dev/urandom", "wb", 0) as pool, suppress(OSError):
            pool.write(entropy)
            os.getrandom(1)  # waits until the generator is ready
            fcntl.ioctl(pool, _RNDRESEEDCRNG)
        return {
            "kernel": os.uname().release,
            "python": sys.implementation.cache_tag,
            "disks": {
                disk.device: [disk.queue("write_cache"), int(disk.queue("physical_block_size"))]
                for disk in self._disks
            },
            "clock": linux.read("/sys/devices/system/clocksource/clocksource0/current_clocksource"),
        }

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

    def enter_container(self, request: Request, _: bytes) -> Reply:
        from agent import container

        Sandbox.drop_the_idle_one()
        container.prepare()
        return {}

    def unpack(self, request: Request, chunk: bytes) -> Reply:
        """A tar file for the test disk, in chunks; an empty one ends it. The last reply has tar's status."""
        self._unpacking = self._unpacking or Unpacking(paths.DATA)
        if chunk and self._unpacking.feed(chunk):
            return {}
        unpacking, self._unpacking = self._unpacking, None
        return unpacking.finish()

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
        chunk, self._bytecode = self._bytecode[:_REPLY_BYTES], self._bytecode[_REPLY_BYTES:]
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

    def probe_journals(self, request: Request, _: bytes) -> Reply:
        """It takes a second, so the host asks for it before it saves a guest."""
        if not self._has_tried_probe:
            self._has_tried_probe = True
            with suppress(OSError):
                self._probe = JournalProbe()
        return {}

    def mount(self, request: Request, _: bytes) -> Reply:
        if request["probed"]:
            self.probe_journals(request, b"")
            if self._probe:
                self._probe.take()
        disk = self._disks[request["disk"]]
        disk.use_scheduler(not request["crashed"])
        return disk.mount(request["type"], request["options"], request["settings"], request["commit"])

    def journal_reads(self, request: Request, _: bytes) -> Reply:
        """The probe's events of the last mount. Any later use of the journal's `places` has to read them again."""
        if not self._probe:
            return {}
        calls, events = self._probe.take()
        self._disks[0].drop_cached(request["places"])
        return {"calls": calls, "blob": events[:_MAX_EVENT_BYTES]}

    def sync(self, request: Request, _: bytes) -> Reply:
        for disk in testdisk.mounted():
            disk.sync()
        return {}

    def release(self, request: Request, _: bytes) -> Reply:
        if (holders := testdisk.release(self._holders)) is not None:
            return {"holders": " and ".join(holders)}
        testdisk.forget(request["forget"])
        return {}

    def digest(self, request: Request, _: bytes) -> Reply:
        return {"digest": tree.digest(paths.DATA, request["entries"], request["bytes"], request["written"])}

    def reverse_times(self, request: Request, _: bytes) -> Reply:
        files.reverse_times(paths.DATA)
        return {}

    def count_changes(self, request: Request, _: bytes) -> Reply:
        before, self._pieces = self._pieces, tree.pieces(paths.DATA, request["entries"], request["bytes"])
        return {"count": None if before is None or self._pieces is None else len(self._pieces - before)}

    def listing(self, request: Request, _: bytes) -> Reply:
        """The first names on the test disk, or with `again` the next ones. An empty list ends them."""
        if not request["again"]:
            self._listing = files.listing(paths.DATA)
        entries, size = [], 0
        while size < _REPLY_BYTES and (entry := next(self._listing, None)):
            entries.append(json.dumps(entry))
            size += len(entries[-1])
        return {"blob": f"[{','.join(entries)}]".encode()}

    def read(self, request: Request, _: bytes) -> Reply:
        """From the test disk; or with `anywhere`, one range from wherever commands find its absolute path."""
        root, ranges = paths.DATA, request["ranges"]
        if request["anywhere"] and ranges[0][0].startswith("/data/"):
            ranges[0][0] = ranges[0][0].removeprefix("/data/")
        elif request["anywhere"]:
            is_payload = os.path.exists((paths.PAYLOAD + ranges[0][0]).encode("latin-1"))
            root = paths.PAYLOAD if is_payload else request["root"]
            if root not in (paths.PAYLOAD, "/"):  # an absolute link would lead out of that root
                from agent.container import resolved

                path = resolved(root, os.fsdecode(ranges[0][0].encode("latin-1")))
                ranges[0][0] = os.fsencode(path).decode("latin-1")
        lengths, data = files.read(root, ranges)
        return {"lengths": lengths, "blob": data}

    def change(self, request: Request, data: bytes) -> Reply:
        try:
            files.change(paths.DATA, request["steps"], data)
        except OSError as error:
            return {"failure": error.strerror}
        return {}

    def extents(self, request: Request, _: bytes) -> Reply:
        return {"blob": json.dumps([files.extents(paths.DATA, path) for path in request["paths"]]).encode()}

    def watch_lookups(self, request: Request, _: bytes) -> Reply:
        self._lookups = self._lookups or Lookups()
        self._lookups.begin(paths.DATA)
        return {}

    def lookups(self, request: Request, _: bytes) -> Reply:
        found = json.dumps(self._lookups.end(paths.DATA, request["paths"]) if self._lookups else {})
        return {"blob": found.encode() if len(found) < _MAX_EVENT_BYTES else b"{}"}

    def replay(self, request: Request, data: bytes) -> Reply:
        """Its first step begins a replay, and the step `end` ends it."""
        from agent.replay import Replay

        replay = self._replay or Replay()
        reply = replay.take(request["steps"], data)
        self._replay = None if "failure" in reply or request["steps"][-1][1] == "end" else replay
        return reply

    def run_calls(self, request: Request, _: bytes) -> Reply:
        from agent import generated

        return generated.run(self._disks[0].device, request["lines"], request["looks"])

    def examine(self, request: Request, _: bytes) -> Reply:
        from agent import generated

        return generated.examine(request["removes"])

    def execute(self, request: Request, program: bytes) -> Reply:
        """The supervisor's program comes only with the first command that runs under it."""
        if program:
            Supervisor.install(program)
        supervisor = (
            Supervisor(request["supervisor"], self._disks[0].device) if request["supervised"] else None
        )
        return Command(self._channel, request, supervisor).serve()


def _prepare() -> None:
    os.umask(0o022)
    os.environ["PATH"] = paths.SEARCH
    null = os.open("/dev/null", os.O_RDONLY)
    os.dup2(null, 0)
    resource.setrlimit(resource.RLIMIT_NOFILE, (65536, 65536))
    for folder in (paths.PAYLOAD, paths.SANDBOX, paths.SHARED):
        os.makedirs(folder, exist_ok=True)
    linux.mount(paths.HOME, paths.HOME, flags=linux.MS_BIND)
    linux.mount("", paths.HOME, flags=linux.MS_SHARED)  # so that an idle sandbox holds no test disk
    linux.mount("tmpfs", paths.PAYLOAD, "tmpfs", options="mode=755")
    for folder in ("data", "files", "usr/bin"):
        os.makedirs(f"{paths.PAYLOAD}/{folder}")
    with open(os.open(paths.PAYLOAD + paths.MARK, os.O_WRONLY | os.O_CREAT, 0o755), "w") as mark:
        mark.write(f"#!{sys.executable} -IS\n{linux.read(os.path.dirname(__file__) + '/mark.py')}\n")
    with open("/proc/sys/kernel/panic_on_oops", "w") as setting:
        setting.write("1")


def _open_port() -> Channel:
    deadline = time.monotonic() + 30
    while time.monotonic() < deadline:
        for name in os.listdir("/sys/class/virtio-ports"):
            with suppress(OSError):  # the port appears a moment before its name and its node
                if linux.read(f"/sys/class/virtio-ports/{name}/name") == "testbed":
                    fd = os.open("/dev/" + name, os.O_RDWR)
                    return Channel(fd, fd)
        time.sleep(0.02)
    sys.exit("the kernel sees no port to the host; it needs CONFIG_VIRTIO_CONSOLE")


def _take_over_session() -> Channel:
    """In a user's own system, over SSH. Its services must neither see our mounts nor read the test disk."""
    channel = Channel(os.dup(0), os.dup(1))
    os.dup2(2, 1)
    linux.unshare(linux.CLONE_NEWNS)
    linux.mount("", "/", flags=linux.MS_REC | linux.MS_PRIVATE)
    if not os.path.exists(paths.HOME):
        # udev probes a disk after each write to it, which would carry cached sectors over a swap.
        if os.path.exists("/run/udev/control") and os.system(_STOP_UDEV):
            sys.exit("udev would not pause")
        os.makedirs(paths.HOME)
    linux.mount("tmpfs", paths.HOME, "tmpfs", options="mode=755")
    return channel


def serve(channel: Channel) -> None:
    _prepare()
    agent = Agent(channel)
    channel.greet()
    while True:
        request, blob = channel.receive()
        if request["op"] in ("reply", "data", "close", "end", "resume"):
            continue  # meant for a command that has just ended
        try:
            reply = getattr(agent, str(request["op"]))(request, blob)
        except Exception as error:
            reply = {"error": f"{request['op']}: {error}"}
        blob = reply.pop("blob", b"")
        channel.send({"event": "done", **reply}, blob)


if __name__ == "__main__":
    serve(_take_over_session() if sys.argv[1:] == ["ssh"] else _open_port())
