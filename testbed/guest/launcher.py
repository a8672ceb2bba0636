"""From a cell to ready guests: its images, a saved guest to restore, and a formatted disk."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from testbed.disk.layer import Layer
from testbed.errors import HostError, Inconclusive
from testbed.guest import accelerator, cache, initramfs, kernel, payload, qemu, rootfs
from testbed.guest.command import Command
from testbed.guest.guest import Guest
from testbed.guest.machine import KERNEL_ARGUMENTS, Hypervisor, Machine
from testbed.plan.cell import Cell
from testbed.progress import Progress

_SAVED, _INITRAMFS, _DISK = "guest", "initramfs", "disk"
_FORMAT_SECONDS = 1800
# Run before saving, so that no restored guest pays for loading these.
_FILESYSTEMS = ["modprobe", "-qa", "ext4", "xfs", "btrfs", "f2fs"]
_WARM_UP = "python3 -c 'import subprocess, zlib, mmap'; mark point warm; tar --version"


def images(cell: Cell, progress: Progress) -> list[cache.Entry]:
    """Build what the cell needs from the network: its root, its kernel, and its pip packages if it has any."""
    found = [
        rootfs.obtain(cell.recipe, cell.guest.packages, progress),
        kernel.obtain(cell.recipe, cell.kernel, progress),
    ]
    return [*found, payload.obtain_pip(cell.recipe, cell.guest.pip, progress)] if cell.guest.pip else found


def hypervisor_for(cell: Cell) -> Hypervisor:
    if cell.guest.hypervisor != "qemu":
        raise HostError("libvirt is not supported yet.")
    return qemu.Qemu()


class Launcher:
    """`archives` are the tar files that each of its guests gets."""

    def __init__(self, cell: Cell, archives: Sequence[Path], progress: Progress) -> None:
        self._cell, self._archives, self._progress = cell, archives, progress
        self._root, self._kernel, *pip = images(cell, progress)
        self.hypervisor = hypervisor_for(cell)
        self.image_digest = self._root.files[rootfs.IMAGE]
        self.packages: dict[str, str] = dict(self._root.facts["packages"])
        for entry in pip:
            self.packages |= {f"pip:{name}": version for name, version in entry.facts["packages"].items()}
        self.accelerator, self.speed = accelerator.choose(self._kernel.folder / kernel.IMAGE, progress)

    def start(self, cold: bool = False) -> Guest:
        """A fresh guest: restored where the hypervisor can, unless `cold` asks for a boot."""
        entry = self._saved()
        saved = entry.folder / _SAVED if _SAVED in entry.files and not cold else None
        guest = Guest(
            self.hypervisor, self._machine(entry.folder), self._cell.disk.size, self._progress, saved
        )
        try:
            self.furnish(guest)
        except BaseException:
            guest.close()
            raise
        return guest

    def furnish(self, guest: Guest) -> None:
        for archive in self._archives:
            guest.upload(archive)

    def formatted(self, guest: Guest) -> Layer:
        """An empty filesystem of the cell's kind."""
        command, disk = self._cell.filesystem.mkfs_command, self._cell.disk

        def build(folder: Path) -> dict[str, Any]:
            layer = Layer(disk.size, disk.sector)
            guest.insert(layer)
            status, output = guest.tool([*command, guest.device], _FORMAT_SECONDS)
            guest.release()
            if status != 0:
                raise Inconclusive(f"`{' '.join(command)}` failed. Check mkfs and the disk's size.\n{output}")
            layer.save(folder / _DISK)
            return {}

        # mkfs tools choose features by what the running kernel has.
        key = {
            "root": self._root.files,
            "kernel": self._kernel.files,
            "mkfs": command,
            "disk": [disk.size, disk.sector],
        }
        label = f"empty {self._cell.filesystem.type} disk of {disk.size >> 20} MiB"
        return Layer.load(cache.obtain("disk", key, label, build, self._progress).folder / _DISK)

    def _machine(self, folder: Path) -> Machine:
        return Machine(
            kernel=self._kernel.folder / kernel.IMAGE,
            initramfs=folder / _INITRAMFS,
            drives=(self._root.folder / rootfs.IMAGE, self._kernel.folder / kernel.MODULES),
            memory=self._cell.guest.memory,
            cpus=self._cell.guest.cpus,
            sector=self._cell.disk.sector,
            accelerator=self.accelerator,
        )

    def _saved(self) -> cache.Entry:
        agent = initramfs.agent()

        def build(folder: Path) -> dict[str, Any]:
            (folder / _INITRAMFS).write_bytes((self._kernel.folder / kernel.DRIVERS).read_bytes() + agent)
            if self.hypervisor.saves:
                self._progress.say("booting a guest to save (once)")
                with Guest(
                    self.hypervisor, self._machine(folder), self._cell.disk.size, self._progress
                ) as guest:
                    guest.tool(_FILESYSTEMS)
                    warming = guest.start(Command(_WARM_UP))
                    warming.wait(120)
                    warming.end()
                    guest.save(folder / _SAVED)
            return {}

        machine = self._machine(Path())
        key = {
            "images": [self._root.files, self._kernel.files],
            "agent": cache.name_of({"agent": agent.hex()}),
            "machine": repr(replace(machine, kernel=Path(), drives=())),
            "size": self._cell.disk.size,
            "boot": [KERNEL_ARGUMENTS, machine.cpu, _FILESYSTEMS, _WARM_UP],
            "hypervisor": [
                self._cell.guest.hypervisor,
                self.hypervisor.version(),
                cache.sha256(Path(qemu.__file__)),
            ],
            "host": accelerator.host_cpu() if self.accelerator == "kvm" else None,
        }
        label = f"saved guest ({self._root.label}, {self._kernel.facts['release']})"
        return cache.obtain("saved", key, label, build, self._progress)
