"""From a cell to ready guests: its hypervisor, a saved guest to restore, and a formatted disk."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from testbed.disk.layer import Layer
from testbed.errors import HostError, Inconclusive
from testbed.guest import accelerator, cache, initramfs, qemu
from testbed.guest.command import Command
from testbed.guest.guest import Guest
from testbed.guest.machine import Hypervisor, Machine
from testbed.guest.systems import images as images
from testbed.guest.systems import system_of
from testbed.plan.cell import Cell
from testbed.plan.guest import HOST_IMAGE
from testbed.progress import Progress

_SAVED, _DISK = "guest", "disk"
_FORMAT_SECONDS = 1800
# Run before saving, so that no restored guest pays for loading these.
_FILESYSTEMS, _HOST_MODULES = ["ext4", "xfs", "btrfs", "f2fs"], ["9p", "9pnet_virtio"]
_WARM_UP = "python3 -c 'import subprocess, zlib, mmap'; mark point warm; tar --version"
# A saved guest fits only the very machine that these describe.
_DESCRIBERS = ("machine.py", "qemu.py", "domain.py")


def hypervisor_for(cell: Cell) -> Hypervisor:
    if cell.guest.hypervisor == "qemu":
        return qemu.Qemu()
    try:
        from testbed.guest import virt
    except ImportError as error:
        raise HostError(
            f'hypervisor = "libvirt" needs libvirt-python ({error}). '
            "Run `pip install 'powerloss-testbed[libvirt]'`; `testbed doctor` lists the rest."
        ) from None
    return virt.connect(cell.guest.uri)


class Launcher:
    """`archives` are the tar files that each of its guests gets."""

    def __init__(self, cell: Cell, archives: Sequence[Path], progress: Progress) -> None:
        self._cell, self.archives, self._progress = cell, archives, progress
        self.hypervisor = hypervisor_for(cell)
        self._system = system_of(cell, progress)
        self._on_host = cell.guest.image == HOST_IMAGE
        self.packages = self._system.packages
        self.accelerator, self.speed = accelerator.choose(self._system.trusted_kernel, progress)

    @property
    def image_digest(self) -> str:
        return str(self._saved.facts["image"])

    def start(self, cold: bool = False) -> Guest:
        """A fresh guest: restored, unless `cold` asks for a boot."""
        guest = self._guest(self._saved.folder, restoring=not cold)
        try:
            self.furnish(guest)
        except BaseException:
            guest.close()
            raise
        return guest

    def furnish(self, guest: Guest) -> None:
        if self._on_host:
            guest.enter_host()
        for archive in self.archives:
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
        key = {**self._system.identity, "mkfs": command, "disk": [disk.size, disk.sector]}
        label = f"empty {self._cell.filesystem.type} disk of {disk.size >> 20} MiB"
        return Layer.load(cache.obtain("disk", key, label, build, self._progress).folder / _DISK)

    def _guest(self, folder: Path, restoring: bool) -> Guest:
        guest, disk = self._cell.guest, self._cell.disk
        boot = self._system.boot(folder, restoring)
        machine = Machine(boot, guest.memory, guest.cpus, disk.sector, self.accelerator)
        saved = folder / _SAVED if restoring else None
        return Guest(self.hypervisor, machine, disk.size, self._progress, saved)

    @cached_property
    def _saved(self) -> cache.Entry:
        modules = [*_FILESYSTEMS, *(_HOST_MODULES if self._on_host else [])]

        def build(folder: Path) -> dict[str, Any]:
            self._progress.say("booting a guest to save (once)")
            digest = self._system.prepare(folder)
            with self._guest(folder, restoring=False) as guest:
                guest.tool(["modprobe", "-qa", *modules])
                warming = guest.start(Command(_WARM_UP))
                warming.wait(120)
                warming.end()
                guest.save(folder / _SAVED)
            return {"image": digest}

        guest, disk = self._cell.guest, self._cell.disk
        key = {
            **self._system.identity,
            # A disk image gets its agent anew at each login.
            "agent": None if guest.ssh else cache.name_of({"agent": initramfs.agent().hex()}),
            "machine": [guest.memory, guest.cpus, disk.size, disk.sector, self.accelerator, self._on_host],
            "boot": [modules, _WARM_UP, *(cache.sha256(Path(__file__).with_name(n)) for n in _DESCRIBERS)],
            "hypervisor": self.hypervisor.version(),
            "host": accelerator.host_cpu() if self.accelerator == "kvm" else None,
        }
        return cache.obtain("saved", key, f"saved guest ({self._system.label})", build, self._progress)
