"""Running the scripts of a storage stack: those of its layers, and a plan's own.

They get a root of their own, which has /files and /data. Unlike a sandbox, it shares its mounts with the agent, and
its processes live on: one may serve a FUSE filesystem.
"""

from __future__ import annotations

import os
import signal
import time
from contextlib import suppress

from agent import linux, paths

_PLACE = "/run/testbed-stack"
_ROOT = _PLACE + "/root"
_GRACE_SECONDS = 30
# A guest runs no udev, or has paused it.
_ENVIRONMENT = {"PATH": paths.SEARCH, "HOME": "/root", "DM_DISABLE_UDEV": "1", "MDADM_NO_UDEV": "1"}
_OUTPUT_BYTES = 16384


def prepare(with_the_payload: bool) -> None:
    """Before any volume is mounted. The payload of a container's commands does not fit the agent's root."""
    if os.path.ismount(_ROOT):
        return
    for name in ("upper/data", "upper/files", "work", "root"):
        os.makedirs(f"{_PLACE}/{name}", exist_ok=True)
    lower = f"{paths.PAYLOAD}:/" if with_the_payload else "/"
    linux.mount(
        "overlay", _ROOT, "overlay", options=f"lowerdir={lower},upperdir={_PLACE}/upper,workdir={_PLACE}/work"
    )
    if not os.path.lexists(_ROOT + "/etc/mtab"):
        os.symlink("/proc/mounts", _ROOT + "/etc/mtab")
    for path in ("/dev", "/proc", "/sys", "/lib/modules"):
        linux.mount(path, _ROOT + path, flags=linux.MS_BIND)
    linux.mount(paths.PAYLOAD + "/files", _ROOT + "/files", flags=linux.MS_BIND)
    _share_data()


def _share_data() -> None:
    """A mount on either is then on both. A script's `umount /data` undoes this, if nothing else is mounted."""
    if not os.path.ismount(_ROOT + "/data"):
        linux.mount(paths.DATA, _ROOT + "/data", flags=linux.MS_BIND)


def run(script: str, environment: dict[str, str]) -> dict[str, object]:
    """Its output goes to a file, since a server that it starts would keep a pipe open."""
    with open(os.memfd_create("output"), "r+b", 0) as output:
        actions = [(os.POSIX_SPAWN_DUP2, output.fileno(), 1), (os.POSIX_SPAWN_DUP2, output.fileno(), 2)]
        words = ["chroot", _ROOT, "/bin/sh", "-ec", script]
        pid = os.posix_spawnp("chroot", words, _ENVIRONMENT | environment, file_actions=actions, setsid=True)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        with suppress(OSError):
            _share_data()
        output.seek(max(0, output.tell() - _OUTPUT_BYTES))
        return {"status": status, "output": output.read().decode(errors="replace")}


def end_the_servers() -> None:
    """One may still write to its disk after the unmount, and that must not reach the next disk."""
    deadline, seen = time.monotonic() + _GRACE_SECONDS, set[int]()
    while running := _processes():
        seen.update(running)
        for pid in running if time.monotonic() > deadline else ():
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.01)
    for pid in seen:
        with suppress(OSError):  # the agent may be the machine's first process, and so its parent
            os.waitpid(pid, 0)


def _processes() -> list[int]:
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            found += [int(name)] if os.readlink(f"/proc/{name}/root") == _ROOT else []
    return found
