"""What a guest boots: a recipe's image, a container image, the host's own root, or a user's disk."""

import os
import platform
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from testbed.base.cancellation import Cancellation
from testbed.base.together import together
from testbed.errors import HostError
from testbed.image import cache, container, initramfs, kernel, payload, pip_packages, rootfs, supervisor
from testbed.plan.cell import Cell
from testbed.plan.tables.disks import folder_path, is_within
from testbed.plan.tables.guest import HOST_IMAGE, GuestKind
from testbed.vm import bytecode
from testbed.vm.agent.root import Root
from testbed.vm.disk_image import DiskImage
from testbed.vm.machine import OVERLAY, DiskBoot, KernelBoot

HOST_PYTHON = "/usr/bin/python3"

_INITRAMFS, _AGENT = "initramfs", "agent.tar"
_TEMPORARY = ("/tmp", "/run", "/var/run")


class System(ABC):
    """The programs and the kernel of one kind of guest."""

    label: str
    identity: dict[str, Any]  # changes whenever the kernel or the tools may have
    packages: dict[str, str]
    trusted_kernel: Path | None = None  # one that is known to boot, for a trial of KVM
    modules: tuple[str, ...] = ()  # to load before the guest is saved
    folders: tuple[str, ...] = ()  # in which its programs keep their data
    roots: tuple[
        Path, ...
    ] = ()  # for a sandbox on the host: the agent's, and then the commands' if that is another

    @abstractmethod
    def __init__(self, cell: Cell, cancellation: Cancellation) -> None: ...

    @classmethod
    def images(cls, cell: Cell, cancellation: Cancellation) -> list[cache.Entry]:
        """Build what the cell needs from the network."""
        return []

    @abstractmethod
    def prepare(self, folder: Path) -> str:
        """Put what a first boot needs in the saved guest's folder. Returns the image's digest."""

    @abstractmethod
    def add_to_agent(self, folder: Path, files: dict[str, bytes]) -> None:
        """Have every later start of the agent find these files too."""

    @abstractmethod
    def boot(self, folder: Path, restoring: bool) -> KernelBoot | DiskBoot: ...

    def enter(self, root: Root, kernel: str) -> bytecode.Python:
        """Make a guest that has just started ready for commands. Returns the Python that they will find."""
        return root


def images(cell: Cell, cancellation: Cancellation) -> list[cache.Entry]:
    """All that another machine needs, to run the cell with no network and no compiler."""
    found = _SYSTEMS[cell.guest.kind].images(cell, cancellation)
    if found and not cell.workload.trace:
        with suppress(HostError):  # the cell runs without it, and says why
            found.append(supervisor.obtain(cancellation))
    return found


def system_of(cell: Cell, cancellation: Cancellation) -> System:
    return _SYSTEMS[cell.guest.kind](cell, cancellation)


def host_obstacle() -> str | None:
    """Why the host's root cannot be a guest's."""
    if platform.machine() != "x86_64":
        return "the host's programs are not for x86-64"
    return None if os.path.exists(HOST_PYTHON) else f"`mark` needs {HOST_PYTHON}, which the host lacks"


class _RecipeSystem(System):
    """A root image and a kernel, both from the cache."""

    _has_the_workloads_root = True

    def __init__(self, cell: Cell, cancellation: Cancellation) -> None:
        self._root, self._kernel, *others = self.images(cell, cancellation)
        self._digest = self._root.files[rootfs.IMAGE]
        self.roots = (self._root.folder / rootfs.IMAGE,)
        self.label = f"{self._root.label}, {self._kernel.facts['release']}"
        self.identity = {"root": self._root.files, "kernel": self._kernel.files}
        self.trusted_kernel = self._kernel.folder / kernel.IMAGE if cell.kernel.package else None
        self.packages = dict(self._root.facts["packages"])
        for entry in (entry for entry in others if entry.kind == "pip"):
            self.packages |= {f"pip:{name}": version for name, version in entry.facts["packages"].items()}

    @classmethod
    def images(cls, cell: Cell, cancellation: Cancellation) -> list[cache.Entry]:
        """Its root, its kernel, and its pip packages if it has any."""
        # On another root, a bundled workload finds its packages there.
        packages = cell.guest.packages if cls._has_the_workloads_root else ()
        dkms = sorted({filesystem.traits.dkms for filesystem in cell.filesystems} - {""})
        booted, root = together(
            cancellation,
            partial(kernel.obtain, cell.recipe, cell.kernel, dkms_packages=dkms),
            partial(rootfs.obtain, cell.recipe, packages),
        )
        if not cell.guest.pip:
            return [root, booted]
        target = pip_packages.Target.of(cell.recipe, root, booted)
        return [root, booted, pip_packages.obtain(target, cell.guest.pip, cancellation)]

    def prepare(self, folder: Path) -> str:
        drivers = (self._kernel.folder / kernel.DRIVERS).read_bytes()
        (folder / _INITRAMFS).write_bytes(drivers + initramfs.agent())
        return self._digest

    def add_to_agent(self, folder: Path, files: dict[str, bytes]) -> None:
        with (folder / _INITRAMFS).open("ab") as file:
            file.write(initramfs.archive(files))

    def boot(self, folder: Path, restoring: bool) -> KernelBoot:
        drives = (self._root.folder / rootfs.IMAGE, self._kernel.folder / kernel.MODULES)
        return KernelBoot(self._kernel.folder / kernel.IMAGE, folder / _INITRAMFS, drives)


class _HostSystem(_RecipeSystem):
    """The default recipe boots and runs the agent. Commands then run in the host's root, which is shared over 9p."""

    _has_the_workloads_root = False
    modules = ("9p", "9pnet_virtio")

    def __init__(self, cell: Cell, cancellation: Cancellation) -> None:
        if obstacle := host_obstacle():
            raise HostError(f'image = "host" cannot work here: {obstacle}. Use a recipe\'s image.')
        super().__init__(cell, cancellation)
        self._cancellation, self._digest, self.roots = cancellation, HOST_IMAGE, ()
        self.label, self.packages = f"host, {self._kernel.facts['release']}", {}

    def boot(self, folder: Path, restoring: bool) -> KernelBoot:
        return replace(super().boot(folder, restoring), shares_host=True, has_users_programs=True)

    def enter(self, root: Root, kernel: str) -> bytecode.Python:
        root.enter_host(kernel)
        return bytecode.HostRootPython(self._cancellation)


class _ContainerSystem(_RecipeSystem):
    """The default recipe boots and runs the agent. Commands then run in a container image, which is a third drive."""

    _has_the_workloads_root = False

    def __init__(self, cell: Cell, cancellation: Cancellation) -> None:
        super().__init__(cell, cancellation)
        self._container = container.obtain(cell.guest.image, cancellation)
        self._digest = self._container.files[rootfs.IMAGE]
        self.roots += (self._container.folder / rootfs.IMAGE,)
        self.identity |= {"container": self._digest}
        self.folders = tuple(filter(None, map(_folder_for_data, self._container.facts["volumes"])))
        self.label, self.packages = f"{self._container.label}, {self._kernel.facts['release']}", {}

    @classmethod
    def images(cls, cell: Cell, cancellation: Cancellation) -> list[cache.Entry]:
        own = container.obtain(cell.guest.image, cancellation)  # first, since it may be refused
        return [*super().images(cell, cancellation), own]

    def boot(self, folder: Path, restoring: bool) -> KernelBoot:
        boot = super().boot(folder, restoring)
        drives = (*boot.drives, self._container.folder / rootfs.IMAGE)
        return replace(boot, drives=drives, has_users_programs=True)

    def enter(self, root: Root, kernel: str) -> bytecode.Python:
        root.enter_container(self._container.facts["environment"])
        return root


def _folder_for_data(volume: str) -> str | None:
    """Of a container image's `Volumes`. Some are only there to be writable, and no program relies on those."""
    with suppress(ValueError):
        path = folder_path(volume)
        return None if any(is_within(path, folder) for folder in _TEMPORARY) else path
    return None


class _DiskImageSystem(System):
    """A user's bootable disk. The agent is sent over SSH."""

    def __init__(self, cell: Cell, cancellation: Cancellation) -> None:
        from testbed.vm.agent import ssh_key  # paramiko is slow to import, and most runs do without

        assert cell.guest.ssh
        ssh_key.load(cell.guest.ssh.key)  # a bad key or disk should stop the run before any boot
        self._image, self._login = DiskImage(Path(cell.guest.image), cancellation), cell.guest.ssh
        if cell.guest.hypervisor == "libvirt":
            self._image.require_known_to_libvirt()
        self._image.require_bootable()
        self.label = self._image.path.name
        self.identity, self.packages = {"image": self._image.stamp}, {}

    def prepare(self, folder: Path) -> str:
        self.add_to_agent(folder, {})
        return self._image.digest()

    def add_to_agent(self, folder: Path, files: dict[str, bytes]) -> None:
        (folder / _AGENT).write_bytes(payload.packed(payload.agent_files() | files))

    def boot(self, folder: Path, restoring: bool) -> DiskBoot:
        if restoring:  # the saved memory belongs with the disk as that boot left it
            return DiskBoot(folder / OVERLAY, "qcow2", self._login, folder / _AGENT)
        return DiskBoot(self._image.path, self._image.format, self._login, folder / _AGENT)


_SYSTEMS: dict[GuestKind, type[System]] = {
    GuestKind.RECIPE: _RecipeSystem,
    GuestKind.CONTAINER: _ContainerSystem,
    GuestKind.HOST: _HostSystem,
    GuestKind.DISK_IMAGE: _DiskImageSystem,
}
