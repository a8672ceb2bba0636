"""From a cell to ready guests: its hypervisor, a saved guest to restore, and a formatted disk."""

import inspect
import logging
import platform
import re
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from testbed.base import optional_parts, text
from testbed.base.cancellation import Cancellation
from testbed.base.files import sha256
from testbed.disk.filling import FillingDisk
from testbed.disk.overlay import Overlay
from testbed.errors import GuestLost, HostError, Inconclusive
from testbed.image import cache, initramfs, pip_packages, supervisor
from testbed.plan.cell import Cell
from testbed.plan.data import does_not_fit
from testbed.plan.tables.filesystems import FILESYSTEMS
from testbed.vm import bytecode, machine
from testbed.vm.agent.command import Command
from testbed.vm.agent.root import Root
from testbed.vm.guest import Guest
from testbed.vm.host_sandbox import HostSandbox
from testbed.vm.hypervisor import accelerator, domain_xml, qemu
from testbed.vm.machine import Hypervisor, KernelBoot, Machine
from testbed.vm.stack import FORMAT_SECONDS, disks_of
from testbed.vm.systems import system_of

_log = logging.getLogger(__name__)

_SAVED, _DISK = "guest", "disk"
# Run before saving, so that no restored guest pays for loading these.
_MODULES = [name for name, traits in FILESYSTEMS.items() if traits.preloaded]
_WARM_UP = "python3 -c 'import subprocess, zlib, mmap'; mark point warm; tar --version"
# A saved guest fits only the very machine that these describe.
_DESCRIBERS = (machine, qemu, domain_xml)


def _libvirt(cell: Cell) -> Hypervisor:
    optional_parts.ask_for("libvirt")
    try:
        from testbed.vm.hypervisor import libvirt as virt
    except ImportError as error:
        raise HostError(
            f'hypervisor = "libvirt" needs libvirt-python ({error}). '
            "Run `pip install 'powerloss-testbed[libvirt]'`; `testbed doctor` lists the rest."
        ) from None
    return virt.connect(cell.guest.uri)


_HYPERVISORS: dict[str, Callable[[Cell], Hypervisor]] = {
    "qemu": lambda cell: qemu.Qemu(),
    "libvirt": _libvirt,
}


class Launcher:
    """Starts the guests of one cell. `archives` are the tar files that each of its guests gets.

    `data` is the tar file of `[workload] data`.
    """

    def __init__(
        self, cell: Cell, archives: Sequence[Path], cancellation: Cancellation, data: Path | None = None
    ) -> None:
        self._data = data
        self._disks = disks_of(cell)
        self._cell, self.archives, self._cancellation = cell, archives, cancellation
        self.hypervisor = _HYPERVISORS[cell.guest.hypervisor](cell)
        self._system = system_of(cell, cancellation)
        self.packages = self._system.packages
        self._has_compiled_wheel = any(map(pip_packages.has_compiled_wheel, archives))
        self._bytecode = bytecode.Archives(self._system.identity, cancellation)
        self.accelerator, self.speed = accelerator.choose(self._system.trusted_kernel, cancellation)
        self._may_fall_back = self.accelerator == "kvm" and not accelerator.is_chosen_by_the_user()
        self._first_restore = threading.Lock()

    @property
    def image_digest(self) -> str:
        return str(self._saved.facts["image"])

    def start(self, cold: bool = False) -> Guest:
        """A fresh guest: restored, unless `cold` asks for a boot."""
        guest = self._guest(self._saved.folder, restoring=False) if cold else self._restored()
        try:
            self.upload_payload(guest)
        except BaseException:
            guest.close()
            raise
        return guest

    def _restored(self) -> Guest:
        """On some hosts a guest boots under KVM, and cannot be saved or restored."""
        with self._first_restore:
            if self._may_fall_back:
                guest = self._restored_under_kvm_or_not()
                self._may_fall_back = False
                return guest
        return self._guest(self._saved.folder, restoring=True)

    def _restored_under_kvm_or_not(self) -> Guest:
        try:
            return self._guest(self._saved.folder, restoring=True)
        except GuestLost as loss:
            reason = f"a guest could not be saved and restored under KVM ({text.tail(str(loss).splitlines()[0], 1)})"
        self.accelerator, self.speed = "tcg", f"emulation, since {reason}"
        vars(self).pop("_saved", None)
        guest = self._guest(self._saved.folder, restoring=True)  # if this fails too, KVM was not at fault
        accelerator.give_up_kvm(reason)
        _log.info(f"guests now run under {self.speed}. Set {accelerator.SETTING}=tcg to start with that")
        return guest

    def upload_payload(self, guest: Guest) -> None:
        self._upload_payload(guest.root, guest.kernel)
        guest.stack.arrange(self._cell, self.folders, guest.root.path)

    @property
    def folders(self) -> Sequence[str]:
        """Those outside /data that lie on the first volume."""
        named = self._cell.disk.paths
        return self._system.folders if named is None and not self._cell.workload.trace else named or ()

    @property
    def can_run_on_the_host(self) -> bool:
        return bool(self._system.roots)

    def start_on_the_host(self) -> HostSandbox:
        """Raises `HostError`, whose message is part of a sentence."""
        cell = self._cell
        sandbox = HostSandbox(self._system.roots, cell.guest.memory, cell.total_size, self._cancellation)
        try:
            self._upload_payload(sandbox.root, platform.release())
            sandbox.arrange([volume.path for volume in cell.volumes], self.folders)
        except BaseException:
            sandbox.close()
            raise
        return sandbox

    def _upload_payload(self, root: Root, kernel: str) -> None:
        python = self._system.enter(root, kernel)
        if self._quick_mark:
            root.speed_up_mark(self._quick_mark)
        for archive in self.archives:
            root.upload(self._bytecode.ready_for(python, archive))

    def supervisor(self) -> bytes:
        """The program. Raises `HostError` if this host cannot build it."""
        return self._compiled(supervisor.PROGRAM)

    def _compiled(self, name: str) -> bytes:
        return (supervisor.obtain(self._cancellation).folder / name).read_bytes()

    @cached_property
    def _quick_mark(self) -> bytes | None:
        """With no compiler, `mark` still works. And an imported trace has no `run` to make marks."""
        with suppress(HostError):
            if not self._cell.workload.trace:
                return self._compiled(supervisor.MARK)
        return None

    def formatted(self, guest: Guest) -> Overlay:
        """The cell's disks, each with its empty filesystem."""

        def build(folder: Path) -> dict[str, Any]:
            guest.stack.format().save(folder / _DISK)
            return {}

        label = "empty " + ", ".join(
            f"{one.filesystem.label} disk of {one.size >> 20} MiB" for one in self._cell.volumes
        )
        return Overlay.load(
            cache.obtain("disk", self._disk_key, label, build, self._cancellation).folder / _DISK
        )

    def starting_disk(self, guest: Guest) -> Overlay:
        """The disk on which `setup` starts: it has the plan's `data`, or is empty."""
        archive, filesystem = self._data, self._cell.filesystem
        if not archive:
            return self.formatted(guest)

        def build(folder: Path) -> dict[str, Any]:
            _log.info(f"copying the data to {filesystem.type} (once)")
            guest.stack.insert(filling := FillingDisk(self.formatted(guest), archive))
            failure = guest.stack.mount() or guest.files.unpack(archive)
            guest.stack.release(FORMAT_SECONDS)
            if failure and re.search("No space left|Wrote only", failure):
                raise Inconclusive(does_not_fit(self._cell.disk.size))
            if failure:
                raise Inconclusive(
                    f"[workload] data cannot be copied to {filesystem.type}. Check its mount options, and that it "
                    f"can hold such files.\n{failure}"
                )
            filling.disk.save(folder / _DISK)
            return {}

        mounts = [[one.path, one.filesystem.mount, one.filesystem.overlay] for one in self._cell.volumes]
        key = {**self._disk_key, "mounts": mounts, "data": archive.name}
        entry = cache.obtain("disk", key, f"{filesystem.type} disk with data", build, self._cancellation)
        return Overlay.load(entry.folder / _DISK, archive.parent)

    @property
    def _disk_key(self) -> dict[str, Any]:
        """mkfs tools choose features by what the running kernel has."""
        cell = self._cell
        made = [
            [
                one.size,
                one.filesystem.mkfs_command,
                one.filesystem.mkfs,
                [layer.create for layer in one.filesystem.stack],
            ]
            for one in cell.volumes
        ]
        key = {**self._system.identity, "volumes": made, "sector": cell.disk.sector}
        if any(filesystem.format for filesystem in cell.filesystems):  # that command may use any of these
            key |= {"files": list(map(sha256, self.archives)), "variables": cell.environment}
        return key

    def _guest(self, folder: Path, restoring: bool) -> Guest:
        guest = self._cell.guest
        boot = self._system.boot(folder, restoring)
        if isinstance(boot, KernelBoot) and self._has_compiled_wheel:
            boot = replace(boot, has_users_programs=True)
        described = Machine(boot, guest.memory, guest.cpus, self._disks, self.accelerator)
        saved = folder / _SAVED if restoring else None
        return Guest(self.hypervisor, described, self._cancellation, saved)

    @cached_property
    def _saved(self) -> cache.Entry:
        layers = (layer for filesystem in self._cell.filesystems for layer in filesystem.stack)
        modules = [
            *_MODULES,
            *self._system.modules,
            *sorted({one for layer in layers for one in layer.modules}),
        ]

        def build(folder: Path) -> dict[str, Any]:
            _log.info("booting a guest to save (once)")
            digest = self._system.prepare(folder)
            with self._guest(folder, restoring=False) as guest:
                guest.tool(["modprobe", "-qa", *modules])
                guest.stack.probe_journals()
                warming = guest.start(Command(_WARM_UP))
                warming.wait(120)
                warming.end()
                compiled = bytecode.for_agent(guest.root)
                guest.save(folder / _SAVED)
            if compiled:
                self._system.add_to_agent(folder, compiled)
            return {"image": digest}

        guest = self._cell.guest
        key = {
            **self._system.identity,
            "agent": initramfs.agent_digest(),
            "machine": [guest.memory, guest.cpus, self.accelerator, guest.kind.name],
            "disks": [[disk.size, disk.sector] for disk in self._disks],
            "wheels": self._has_compiled_wheel,
            "boot": [modules, _WARM_UP, *(sha256(Path(inspect.getfile(module))) for module in _DESCRIBERS)],
            "hypervisor": self.hypervisor.version(),
            "host": accelerator.host_cpu() if self.accelerator == "kvm" else None,
        }
        return cache.obtain("saved", key, f"saved guest ({self._system.label})", build, self._cancellation)
