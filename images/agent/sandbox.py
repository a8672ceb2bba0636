"""A clean start for each command: its own processes, root overlay, /tmp, /run, IPC and loopback.

Only /data carries over, so a recovery cannot learn from an earlier check.
"""

from __future__ import annotations

import fcntl
import os
import signal
import socket
import struct
import time

from agent import linux, paths
from agent.outside import Outside
from agent.supervisor import Supervisor

_SIOCSIFFLAGS = 0x8914
_GRACE_SECONDS = 5
_OWN = ("", "data", "dev", "files", "proc", "run", "sys", "tmp")  # the sandbox mounts these itself


class Sandbox:
    """`status` gives one line when the command exits: its exit status, or why it could not start."""

    def __init__(
        self,
        command: str,
        environment: dict[str, str],
        root: str,
        output: list[int],
        ports: list[int],
        supervisor: Supervisor | None,
        outside: Outside | None,
    ):
        self.status, report = os.pipe()
        own = [os.open(f"/proc/self/ns/{name}", os.O_RDONLY) for name in ("pid", "net")]
        try:
            linux.unshare(linux.CLONE_NEWPID | linux.CLONE_NEWNET)
            _raise_loopback()
            self.listeners = {port: socket.create_server(("127.0.0.1", port)) for port in ports}
            self._pid = os.fork()
            if self._pid == 0:
                _be_init(command, environment, root, output, report, supervisor, outside)
        finally:
            os.close(report)
            for fd in own:
                linux.setns(fd)
                os.close(fd)

    def path_to(self, path: bytes) -> bytes:
        """How the agent reaches what has this absolute path inside."""
        return b"/proc/%d/root%s" % (self._pid, path)

    def signal(self, kill: bool) -> None:
        """End what is still running. `status` reaches its end once all of it is gone."""
        os.kill(self._pid, signal.SIGKILL if kill else signal.SIGUSR1)

    def close(self) -> None:
        self.signal(kill=True)
        os.waitpid(self._pid, 0)
        os.close(self.status)
        for listener in self.listeners.values():
            listener.close()


def _raise_loopback() -> None:
    with socket.socket() as control:
        fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", 1))


def _be_init(
    command: str,
    environment: dict[str, str],
    root: str,
    output: list[int],
    report: int,
    supervisor: Supervisor | None,
    outside: Outside | None,
) -> None:
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGCHLD, signal.SIGUSR1})
        _enter(root, outside)
        if outside:
            outside.plant()
        if supervisor:
            supervisor.become(command, environment, output, report)
        actions = [(os.POSIX_SPAWN_OPEN, 0, "/dev/null", os.O_RDONLY, 0)]
        child = os.posix_spawn(
            "/bin/sh",
            ["sh", "-c", command],
            environment,
            file_actions=[*actions, (os.POSIX_SPAWN_DUP2, output[0], 1), (os.POSIX_SPAWN_DUP2, output[1], 2)],
            setsid=True,
            setsigmask=(),
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT),
        )
        _reap_until_told(child, report)
        _end_the_rest()
    except BaseException as error:
        os.write(report, f"cannot start the command: {error!r}\n".encode())
    finally:
        os._exit(0)


def _enter(lower: str, outside: Outside | None) -> None:
    linux.unshare(linux.CLONE_NEWNS | linux.CLONE_NEWIPC | linux.CLONE_NEWUTS)
    linux.mount("", "/", flags=linux.MS_REC | linux.MS_PRIVATE)
    linux.mount("tmpfs", paths.SANDBOX, "tmpfs", options="mode=755")
    os.chdir(paths.SANDBOX)
    for name in ("upper", "work", "root"):
        os.mkdir(name)
    linux.mount(
        "overlay", "root", "overlay", options=f"lowerdir={paths.PAYLOAD}:{lower},upperdir=upper,workdir=work"
    )
    layers = {"": "../upper"}  # by their places, as seen from the new root
    for number, place in enumerate(_other_partitions() if lower == "/" else []):
        _overlay_partition(place, str(number))
        layers[place] = f"../upper{number}"
    os.chdir("root")
    is_container = lower == paths.CONTAINER
    if is_container:
        _make_mount_points()
    linux.mount("proc", "proc", "proc")
    for source, target in (("/sys", "sys"), ("/dev", "dev"), (paths.DATA, "data")):
        linux.mount(source, target, flags=linux.MS_BIND | linux.MS_REC)
    for target, mode in (("tmp", "1777"), ("dev/shm", "1777"), ("run", "755")):
        # An image may have files there, such as a folder for its server's socket.
        if not is_container or target == "dev/shm":
            linux.mount("tmpfs", target, "tmpfs", options="mode=" + mode)
            layers["/" + target] = target
    if outside:
        outside.keep(layers)
    if not is_container:
        os.mkdir("run/testbed")
        os.mkdir("run/lock")
        os.chmod("run/lock", 0o1777)
    linux.mount(paths.SHARED, "run/testbed", flags=linux.MS_BIND)
    for target in ("dev", "run/testbed"):
        linux.mount("", target, flags=linux.MS_REMOUNT | linux.MS_BIND | linux.MS_RDONLY)
    if is_container:
        linux.mount("/", "." + paths.TOOLS, flags=linux.MS_BIND)
    if lower == "/" and os.path.ismount("/lib/modules"):
        linux.mount("/lib/modules", "lib/modules", flags=linux.MS_BIND)
    linux.mount(".", "/", flags=linux.MS_MOVE)
    os.chroot(".")
    os.chdir("/data")


def _make_mount_points() -> None:
    for name in ("proc", "sys", "dev", "tmp", "run", "run/testbed"):
        if os.path.islink(name) or not os.path.isdir(name):
            if os.path.lexists(name):
                os.unlink(name)
            os.mkdir(name)
            os.chmod(name, 0o1777 if name == "tmp" else 0o755)


def _other_partitions() -> list[str]:
    """Where a user's system has mounted its /usr, /var, /opt and the like. An overlay of / lacks them."""
    places = set()
    for line in linux.read("/proc/mounts").split("\n"):
        device, place, kind, *_ = line.split(" ")
        place = place.replace("\\040", " ")
        if (
            (device.startswith("/dev/") or kind == "zfs")
            and kind != "erofs"
            and place.split("/")[1] not in _OWN
        ):
            places.add(place)
    return sorted(places)


def _overlay_partition(place: str, name: str) -> None:
    for folder in ("upper", "work"):
        os.mkdir(folder + name)
    os.chmod("upper" + name, os.stat(place).st_mode)
    layers = [layer for layer in (paths.PAYLOAD + place, place) if os.path.isdir(layer)]
    options = f"lowerdir={':'.join(layers)},upperdir=upper{name},workdir=work{name}"
    try:
        linux.mount("overlay", "root" + place, "overlay", options=options)
    except OSError:  # FAT cannot lie under an overlay, and neither can a single file
        linux.mount(place, "root" + place, flags=linux.MS_BIND)
        linux.mount("", "root" + place, flags=linux.MS_REMOUNT | linux.MS_BIND | linux.MS_RDONLY)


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
    if not _reap()[1]:
        return
    os.kill(-1, signal.SIGTERM)
    deadline = time.monotonic() + _GRACE_SECONDS
    while _reap()[1] and time.monotonic() < deadline:
        time.sleep(0.02)
