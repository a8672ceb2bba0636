"""A user's own bootable disk image. It is only ever opened for reading: guests write to overlays."""

import hashlib
import json
import os
import tempfile
from pathlib import Path

from testbed.base import limits
from testbed.base.cancellation import Cancellation
from testbed.base.processes import ToolFailed, run_tool
from testbed.errors import UsageError
from testbed.vm.machine import DiskBoot

TOOL = "qemu-img"

_BOOT_CODE_BYTES = 440
_LIBVIRT_FORMATS = {"raw", "bochs", "cloop", "dmg", "qcow", "qcow2", "qed", "vdi", "vmdk", "vpc"}


class DiskImage:
    """A disk image and its backing files, as `qemu-img` reports them."""

    def __init__(self, path: Path, cancellation: Cancellation) -> None:
        self.path, self._cancellation = path, cancellation
        try:
            chain = json.loads(
                run_tool([TOOL, "info", "--output=json", "--backing-chain", path], cancellation)
            )
        except ToolFailed as failure:
            raise UsageError(
                f"guest.image: cannot open {path}. Check that it is there, and not in use. {failure}"
            ) from None
        self.format: str = chain[0]["format"]
        self._formats = {link["format"] for link in chain}
        self._files = [Path(link["filename"]) for link in chain]
        # Changes whenever the image does, and is far cheaper than its digest.
        self.stamp = [[str(file), *_stamp(file.stat())] for file in self._files]

    def require_bootable(self) -> None:
        """Raise unless the image has BIOS boot code. Without any, the firmware hangs with no message."""
        with tempfile.TemporaryDirectory() as scratch:
            first = Path(scratch) / "first"
            words = [TOOL, "dd", "-f", self.format, "bs=512", "count=1", f"if={self.path}", f"of={first}"]
            run_tool(words, self._cancellation)
            sector = first.read_bytes()
        if not sector.endswith(b"\x55\xaa") or not any(sector[:_BOOT_CODE_BYTES]):
            raise UsageError(
                f"guest.image: {self.path} has no boot code in its first sector. "
                "Give a whole disk that boots under BIOS; UEFI alone is not enough."
            )

    def require_known_to_libvirt(self) -> None:
        """libvirt opens any other format as raw, and the guest would then never boot."""
        if unknown := self._formats - _LIBVIRT_FORMATS:
            raise UsageError(
                f"guest.image: libvirt cannot read {self.path}, which uses the format {min(unknown)}. "
                'Convert it with `qemu-img convert -O qcow2`, or use hypervisor = "qemu".'
            )

    def digest(self) -> str:
        """Return the SHA-256 of the file followed by its backing files."""
        digest = hashlib.sha256()
        for path in self._files:
            with path.open("rb") as file:
                while chunk := file.read(4 * limits.MiB):
                    self._cancellation.check()
                    digest.update(chunk)
        return digest.hexdigest()


def overlay(boot: DiskBoot, target: Path, cancellation: Cancellation) -> None:
    run_tool([TOOL, "create", "-q", "-f", "qcow2", "-F", boot.format, "-b", boot.image, target], cancellation)


def _stamp(status: os.stat_result) -> list[int]:
    return [status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns]
