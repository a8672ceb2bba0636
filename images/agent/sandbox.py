"""A clean start for each command: its own processes, root overlay, /tmp, /run, IPC and loopback.

Only the test disks carry over, so a recovery cannot learn from an earlier check. A sandbox takes longer to build than
many commands take to run, so one in which a command has left nothing is used again.
"""

from __future__ import annotations

import fcntl
import marshal
import os
import signal
import socket
import struct
import time
from contextlib import suppress

from agent import linux, mounts, paths, places
from agent.leftovers import Leftovers

TYPE_CHECKING = False  # importing `typing` would slow every boot
if TYPE_CHECKING:
    from typing import Protocol

    from agent.outside import Outside
    from agent.pid_namespace import FixedNumber

    class Supervisor(Protocol):
        """It takes the place of the first process."""

        def become(
            self, command: str, environment: dict[str, str], output: list[int], report: int
        ) -> None: ...


_SIOCSIFFLAGS = 0x8914
_GRACE_SECONDS = 5


class Sandbox:
    """The agent's end. With ports, a supervisor or `outside`, it runs only one command."""

    fixed_number: FixedNumber | None = None  # of the PID namespace. The host's own kernel cannot give one
    _idle: Sandbox | None = None
    _count = 0  # of those that exist

    @classmethod
    def obtain(
        cls, root: str, ports: list[int], supervisor: Supervisor | None, outside: Outside | None
    ) -> Sandbox:
        if cls._idle and cls._idle._root == root and not (ports or supervisor or outside):
            sandbox, cls._idle = cls._idle, None
            return sandbox
        cls.drop_the_idle_one()
        return cls(root, ports, supervisor, outside)

    @classmethod
    def drop_the_idle_one(cls) -> None:
        """Call it before the files under a sandbox's root change."""
        if cls._idle:
            cls._idle._destroy()
        cls._idle = None

    def __init__(
        self, root: str, ports: list[int], supervisor: Supervisor | None, outside: Outside | None
    ) -> None:
        self._root = root
        self._is_killed = False
        self._control, inside = socket.socketpair()
        own = [os.open(f"/proc/self/ns/{name}", os.O_RDONLY) for name in ("pid", "net")]
        number = None if Sandbox._count else self.fixed_number
        try:
            if number:
                number.free()
            linux.unshare(linux.CLONE_NEWPID | linux.CLONE_NEWNET)
            _raise_loopback()
            self.listeners = {port: socket.create_server(("127.0.0.1", port)) for port in ports}
            self._pid = os.fork()
            if self._pid == 0:
                self._control.close()
                _be_init(inside, root, supervisor, outside, is_for_one=bool(ports or outside))
            Sandbox._count += 1
            if number:
                number.hold()
        finally:
            inside.close()
            for fd in own:
                linux.setns(fd)
                os.close(fd)

    def start(self, command: str, environment: dict[str, str], output: list[int]) -> None:
        """`status` then gives one line when the command exits: its exit status, or why it could not start."""
        self.status, report = os.pipe()
        self._is_told_to_end = False
        request = marshal.dumps((command, environment))
        socket.send_fds(self._control, [struct.pack("I", len(request))], [*output, report])
        self._control.sendall(request)
        os.close(report)

    def path_to(self, path: bytes) -> bytes:
        """How the agent reaches what has this absolute path inside."""
        return b"/proc/%d/root%s" % (self._pid, path)

    def signal(self, kill: bool) -> None:
        """End what is still running. `status` reaches its end once all of it is gone."""
        if kill or not self._is_told_to_end:
            os.kill(self._pid, signal.SIGKILL if kill else signal.SIGUSR1)
        self._is_told_to_end = True
        self._is_killed |= kill

    def finish(self) -> None:
        os.close(self.status)
        with suppress(OSError):
            if not self._is_killed and self._control.recv(1, socket.MSG_DONTWAIT):
                Sandbox.drop_the_idle_one()
                Sandbox._idle = self
                return
        self._destroy()

    def _destroy(self) -> None:
        os.kill(self._pid, signal.SIGKILL)
        os.waitpid(self._pid, 0)
        Sandbox._count -= 1
        for end in (self._control, *self.listeners.values()):
            end.close()


def _raise_loopback() -> None:
    with socket.socket() as control:
        fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", 1))


def _be_init(
    control: socket.socket,
    root: str,
    supervisor: Supervisor | None,
    outside: Outside | None,
    is_for_one: bool,
) -> None:
    report = 2
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGCHLD, signal.SIGUSR1})
        command, environment, (*output, report) = _next_command(control)
        data, layers = _enter(root, outside)
        leftovers = None if is_for_one or supervisor else Leftovers(layers)
        while True:
            places.bind(data)
            os.chdir("/data")
            if supervisor:
                supervisor.become(command, environment, output, report)
            if leftovers:
                leftovers.begin()
            _reap_until_told(_spawn(command, environment, output), report)
            if _reap()[1]:
                _end_the_rest()
                return
            if not leftovers or not leftovers.are_none():
                return
            os.chdir("/")
            try:
                places.unbind()
            except OSError:  # a loop device or swap space holds it
                return
            control.sendall(b".")
            for fd in (*output, report):
                os.close(fd)
            report = 2
            command, environment, (*output, report) = _next_command(control)
    except BaseException as error:
        os.write(report, f"cannot start the command: {error!r}\n".encode())
    finally:
        os._exit(0)


def _next_command(control: socket.socket) -> tuple[str, dict[str, str], list[int]]:
    length, fds, _, _ = socket.recv_fds(control, 4, 3)
    for fd in fds:
        os.set_inheritable(fd, False)
    command, environment = marshal.loads(control.recv(struct.unpack("I", length)[0], socket.MSG_WAITALL))
    return command, environment, fds


def _enter(root: str, outside: Outside | None) -> tuple[str, dict[str, int]]:
    """Returns a path that leads to the test disk's mount, and the writable layers."""
    linux.unshare(linux.CLONE_NEWNS | linux.CLONE_NEWIPC | linux.CLONE_NEWUTS)
    home = os.open(paths.HOME, os.O_PATH)
    layers = mounts.enter(root)
    places.make_mount_points()
    if outside:
        outside.keep(layers)
        outside.plant()
    return f"/proc/self/fd/{home}/{os.path.basename(paths.DATA)}", layers


def _spawn(command: str, environment: dict[str, str], output: list[int]) -> int:
    actions = [(os.POSIX_SPAWN_OPEN, 0, "/dev/null", os.O_RDONLY, 0)]
    return os.posix_spawn(
        "/bin/sh",
        ["sh", "-c", command],
        environment,
        file_actions=[*actions, (os.POSIX_SPAWN_DUP2, output[0], 1), (os.POSIX_SPAWN_DUP2, output[1], 2)],
        setsid=True,
        setsigmask=(),
        setsigdef=(signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT),
    )


def _reap_until_told(child: int, report: int) -> None:
    while True:
        news = signal.sigwaitinfo({signal.SIGCHLD, signal.SIGUSR1})
        if news.si_signo == signal.SIGUSR1 and news.si_pid == 0:  # from outside this namespace
            return
        for pid, status in _reap()[0]:
            if pid == child:
                code = os.waitstatus_to_exitcode(status)
                os.write(report, b"%d\n" % (code if code >= 0 else 128 - code))


def _reap() -> tuple[list[tuple[int, int]], bool]:
    """The children that have exited, and whether any is left."""
    ended: list[tuple[int, int]] = []
    try:
        while True:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if not pid:
                return ended, True
            ended.append((pid, status))
    except ChildProcessError:
        return ended, False


def _end_the_rest() -> None:
    """SIGTERM now; the kernel sends SIGKILL to whatever outlives this process."""
    os.kill(-1, signal.SIGTERM)
    deadline = time.monotonic() + _GRACE_SECONDS
    while _reap()[1] and time.monotonic() < deadline:
        time.sleep(0.02)
