"""QEMU, started directly and steered over QMP."""

import json
import os
import shlex
import socket
import time
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

from testbed import text
from testbed.errors import GuestLost
from testbed.guest.machine import AGENT_SOCKET, CONSOLE_SOCKET, DISK_SOCKET, KERNEL_ARGUMENTS, NAME, Machine
from testbed.guest.processes import Leash, require_tool, run_tool
from testbed.progress import Progress

PROGRAM = "qemu-system-x86_64"

_QMP_SECONDS = 120


@cache
def version() -> str:
    return run_tool([PROGRAM, "--version"], Progress(), timeout=60).split("\n")[0].split("version ")[-1]


class Qemu:
    saves = True

    def version(self) -> str:
        return version()

    def start(self, machine: Machine, leash: Leash, saved: Path | None) -> "QemuVm":
        return QemuVm(machine, leash, saved)


def _board(machine: Machine) -> list[str]:
    # By default each emulated guest may keep a gigabyte of translated code.
    accelerator = "kvm" if machine.accelerator == "kvm" else "tcg,tb-size=256"
    return [
        *("-nodefaults", "-no-user-config", "-display", "none", "-machine", "pc,usb=off,smm=off,vmport=off"),
        *(
            "-accel",
            accelerator,
            "-cpu",
            machine.cpu,
            "-smp",
            str(machine.cpus),
            "-m",
            f"{machine.memory >> 20}M",
        ),
        *("-kernel", str(machine.kernel), "-initrd", str(machine.initramfs), "-append", KERNEL_ARGUMENTS),
    ]


def _disks(machine: Machine, folder: Path) -> list[str]:
    words = []
    for number, path in enumerate(machine.drives):
        node = {"driver": "file", "node-name": f"drive{number}", "filename": str(path), "read-only": True}
        words += ["-blockdev", json.dumps(node), "-device", f"virtio-blk-pci,drive=drive{number}"]
    test = {
        "driver": "nbd",
        "node-name": "test",
        "server": {"type": "unix", "path": str(folder / DISK_SOCKET)},
        "cache": {"direct": True, "no-flush": False},
        "discard": "unmap",
    }
    device = (
        f"virtio-blk-pci,drive=test,serial={NAME},write-cache=on,werror=report,rerror=report,"
        f"request-merging=off,physical_block_size={machine.sector}"
    )
    return [*words, "-blockdev", json.dumps(test), "-device", device]


def _ports(folder: Path) -> list[str]:
    return [
        *("-chardev", f"socket,id=console,path={folder / CONSOLE_SOCKET}", "-serial", "chardev:console"),
        *(
            "-chardev",
            f"socket,id=agent,path={folder / AGENT_SOCKET}",
            "-device",
            "virtio-serial-pci,max_ports=2",
        ),
        *("-device", f"virtserialport,chardev=agent,name={NAME}"),
    ]


class QemuVm:
    def __init__(self, machine: Machine, leash: Leash, saved: Path | None) -> None:
        self._log = leash.folder / "qemu.log"
        self._monitor, theirs = socket.socketpair()
        self._monitor.settimeout(_QMP_SECONDS)
        self._replies = self._monitor.makefile("rb")
        self._greeted = False
        words = [
            require_tool(PROGRAM),
            *_board(machine),
            *_disks(machine, leash.folder),
            *_ports(leash.folder),
        ]
        words += ["-chardev", f"socket,id=qmp,fd={theirs.fileno()}", "-mon", "chardev=qmp,mode=control"]
        with ExitStack() as files:
            passed = [files.enter_context(theirs).fileno()]
            if saved:
                passed.append(files.enter_context(saved.open("rb")).fileno())
                words += ["-incoming", f"fd:{passed[-1]}"]
            log = files.enter_context(self._log.open("wb"))
            self._process = leash.spawn(words, stdout=log, stderr=log, pass_fds=passed)

    def failure(self) -> str | None:
        status = self._process.poll()
        if status is None:
            return None
        said = text.tail(text.decode(self._log.read_bytes())) if self._log.exists() else ""
        return f"QEMU {f'was killed by signal {-status}' if status < 0 else f'exited with {status}'}. {said}".strip()

    def reset(self) -> None:
        self._ask("system_reset")

    def save(self, path: Path) -> None:
        self._ask("migrate-set-parameters", {"max-bandwidth": 1 << 40, "downtime-limit": 60_000})
        whole = path.with_suffix(".whole")
        # QEMU reports success without waiting for the command, which a full disk can fail.
        self._ask("migrate", {"uri": f"exec:cat > {shlex.quote(str(path))} && : > {shlex.quote(str(whole))}"})
        deadline = time.monotonic() + _QMP_SECONDS
        while time.monotonic() < deadline and self._ask("query-migrate").get("status") != "failed":
            if whole.exists() and self._ask("query-migrate").get("status") == "completed":
                os.unlink(whole)
                return
            time.sleep(0.02)
        raise GuestLost(f"QEMU could not save the guest. Check the free space in {path.parent}.")

    def destroy(self) -> None:
        self._process.kill()  # SIGTERM would send the disk a flush
        self._process.wait()
        self._replies.close()
        self._monitor.close()

    def _ask(self, command: str, arguments: dict[str, Any] | None = None) -> Any:
        if not self._greeted:
            self._greeted = True
            self._ask("qmp_capabilities")
        try:
            self._monitor.sendall(
                json.dumps({"execute": command, "arguments": arguments or {}}).encode() + b"\n"
            )
            while not {"return", "error"} & (reply := json.loads(self._replies.readline())).keys():
                pass
        except (OSError, ValueError):
            raise GuestLost(self.failure() or f"QEMU did not answer {command}.") from None
        if "error" in reply:
            raise GuestLost(f"QEMU refused {command}: {reply['error'].get('desc')}")
        return reply["return"]
