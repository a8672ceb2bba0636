"""What a guest boots: an image and a kernel from the cache, or a user's own disk."""

import os
import platform
from pathlib import Path
from typing import Any, Protocol

from testbed.base.cancellation import Cancellation
from testbed.errors import HostError
from testbed.image import cache, initramfs, kernel, payload, pip_packages, rootfs
from testbed.plan.cell import Cell
from testbed.plan.tables.guest import HOST_IMAGE, SshTable
from testbed.vm.disk_image import DiskImage
from testbed.vm.machine import OVERLAY, DiskBoot, KernelBoot

HOST_PYTHON = "/usr/bin/python3"

_INITRAMFS, _AGENT = "initramfs", "agent.tar"


class System(Protocol):
    label: str
    identity: dict[str, Any]  # changes whenever the kernel or the tools may have
    packages: dict[str, str]
    trusted_kernel: Path | None  # one that is known to boot, for a trial of KVM

    def prepare(self, folder: Path) -> str:
        """Put what a first boot needs in the saved guest's folder. Returns the image's digest."""

    def add_to_agent(self, folder: Path, files: dict[str, bytes]) -> None:
        """Have every later start of the agent find these files too."""

    def boot(self, folder: Path, restoring: bool) -> KernelBoot | DiskBoot: ...


def images(cell: Cell, cancellation: Cancellation) -> list[cache.Entry]:
    """Build what the cell needs from the network: its root, its kernel, and its pip packages if it has any."""
    if cell.guest.ssh:
        return []
    # On the host's root, a journal finds its packages there.
    packages = () if cell.guest.image == HOST_IMAGE else cell.guest.packages
    booted = kernel.obtain(cell.recipe, cell.kernel, cancellation)
    root = rootfs.obtain(cell.recipe, packages, cancellation)
    if not cell.guest.pip:
        return [root, booted]
    target = pip_packages.Target.of(cell.recipe, root, booted)
    return [root, booted, pip_packages.obtain(target, cell.guest.pip, cancellation)]


def system_of(cell: Cell, cancellation: Cancellation) -> System:
    return _OwnDisk(cell, cell.guest.ssh, cancellation) if cell.guest.ssh else _Built(cell, cancellation)


def host_obstacle() -> str | None:
    """Why the host's root cannot be a guest's."""
    if platform.machine() != "x86_64":
        return "the host's programs are not for x86-64"
    return None if os.path.exists(HOST_PYTHON) else f"`mark` needs {HOST_PYTHON}, which the host lacks"


class _Built:
    def __init__(self, cell: Cell, cancellation: Cancellation) -> None:
        self._on_host = cell.guest.image == HOST_IMAGE
        if self._on_host and (obstacle := host_obstacle()):
            raise HostError(f'image = "host" cannot work here: {obstacle}. Use a recipe\'s image.')
        self._root, self._kernel, *pip = images(cell, cancellation)
        self.label = f"{'host' if self._on_host else self._root.label}, {self._kernel.facts['release']}"
        self.identity: dict[str, Any] = {"root": self._root.files, "kernel": self._kernel.files}
        self.trusted_kernel = self._kernel.folder / kernel.IMAGE if cell.kernel.package else None
        self.packages: dict[str, str] = {} if self._on_host else dict(self._root.facts["packages"])
        for entry in pip:
            self.packages |= {f"pip:{name}": version for name, version in entry.facts["packages"].items()}

    def prepare(self, folder: Path) -> str:
        drivers = (self._kernel.folder / kernel.DRIVERS).read_bytes()
        (folder / _INITRAMFS).write_bytes(drivers + initramfs.agent())
        return HOST_IMAGE if self._on_host else self._root.files[rootfs.IMAGE]

    def add_to_agent(self, folder: Path, files: dict[str, bytes]) -> None:
        with (folder / _INITRAMFS).open("ab") as file:
            file.write(initramfs.archive(files))

    def boot(self, folder: Path, restoring: bool) -> KernelBoot:
        drives = (self._root.folder / rootfs.IMAGE, self._kernel.folder / kernel.MODULES)
        return KernelBoot(self._kernel.folder / kernel.IMAGE, folder / _INITRAMFS, drives, self._on_host)


class _OwnDisk:
    def __init__(self, cell: Cell, login: SshTable, cancellation: Cancellation) -> None:
        from testbed.vm.agent import ssh  # paramiko is slow to import, and most runs do without

        ssh.private_key(login)  # a bad key or disk should stop the run before any boot
        self._image, self._login = DiskImage(Path(cell.guest.image), cancellation), login
        self._image.require_bootable()
        self.label = self._image.path.name
        self.identity: dict[str, Any] = {"image": self._image.stamp}
        self.trusted_kernel: Path | None = None
        self.packages: dict[str, str] = {}

    def prepare(self, folder: Path) -> str:
        self.add_to_agent(folder, {})
        return self._image.digest()

    def add_to_agent(self, folder: Path, files: dict[str, bytes]) -> None:
        (folder / _AGENT).write_bytes(payload.packed(payload.agent_files() | files))

    def boot(self, folder: Path, restoring: bool) -> DiskBoot:
        if restoring:  # the saved memory belongs with the disk as that boot left it
            return DiskBoot(folder / OVERLAY, "qcow2", self._login, folder / _AGENT)
        return DiskBoot(self._image.path, self._image.format, self._login, folder / _AGENT)
