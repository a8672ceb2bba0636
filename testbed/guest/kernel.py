"""A guest's kernel: the image to boot, its modules as a disk, and the drivers that reach that disk."""

import lzma
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from testbed.errors import UsageError
from testbed.guest import cache, initramfs
from testbed.guest.apt import Apt
from testbed.guest.processes import Leash, run_tool
from testbed.plan.guest import KernelTable, Recipe
from testbed.progress import Progress

IMAGE, MODULES, DRIVERS = "kernel", "modules.erofs", "drivers.cpio"

_BOOT_MODULES = ("virtio_pci", "virtio_blk", "virtio_console", "crc32c_generic", "erofs", "overlay")
_KEPT_DRIVERS = {"block", "char", "dax", "md", "virtio"}
_XZ_MAGIC = b"\xfd7zXZ\0"


def obtain(recipe: Recipe, kernel: KernelTable, progress: Progress) -> cache.Entry:
    def build(folder: Path) -> dict[str, Any]:
        progress.say(f"fetching the kernel {kernel.package} (once)")
        leash = Leash()
        try:
            apt, tree = Apt(recipe, leash.folder / "apt", progress), leash.folder / "tree"
            apt.unpack(apt.kernel_package(str(kernel.package)), tree)
            apt.unpack("busybox-static", tree)
            return _assemble(tree, folder, progress)
        finally:
            leash.close()

    key = {"sources": recipe.sources, "package": kernel.package, "boot": _BOOT_MODULES, "layout": 1}
    return cache.obtain("kernel", key, f"kernel {kernel.package}", build, progress)


def _assemble(tree: Path, folder: Path, progress: Progress) -> dict[str, Any]:
    image = next(tree.glob("boot/vmlinuz-*"), None)
    if image is None:
        raise UsageError("kernels: that package has no /boot/vmlinuz-*. Name a linux-image package.")
    release = image.name.removeprefix("vmlinuz-")
    (folder / IMAGE).write_bytes(_uncompressed(image.read_bytes()))
    base = tree / "usr" if (tree / "usr/lib/modules").is_dir() else tree
    modules = base / "lib/modules" / release
    _trim(modules)
    run_tool(["depmod", "-b", base, release], progress)
    run_tool(["mkfs.erofs", "--quiet", "-x-1", "--all-root", folder / MODULES, modules.parent], progress)
    files = {"busybox": next(tree.glob("**/bin/busybox")).read_bytes()}
    files |= {f"modules/{n:02}-{path.name}": path.read_bytes() for n, path in enumerate(_load_order(modules))}
    (folder / DRIVERS).write_bytes(initramfs.archive(files))
    return {"release": release}


def _uncompressed(image: bytes) -> bytes:
    """The ELF kernel inside a bzImage, if it can boot by itself: unpacking takes 3 s under emulation."""
    with suppress(lzma.LZMAError, ValueError):
        elf = lzma.LZMADecompressor().decompress(image[image.index(_XZ_MAGIC) :])
        pvh_note = b"\x12\0\0\0Xen\0"
        if elf.startswith(b"\x7fELF") and pvh_note in elf:
            return elf
    return image


def _trim(modules: Path) -> None:
    """Drop the drivers of hardware that no guest has, and unpack the rest, for the same reason as above."""
    unused = [path for path in modules.glob("kernel/drivers/*") if path.name not in _KEPT_DRIVERS]
    for path in (*unused, modules / "kernel/sound"):
        shutil.rmtree(path, ignore_errors=True)
    for packed in list(modules.rglob("*.ko.xz")):
        packed.with_suffix("").write_bytes(lzma.decompress(packed.read_bytes()))
        packed.unlink()


def _load_order(modules: Path) -> list[Path]:
    needs = {}
    for line in (modules / "modules.dep").read_text("utf-8").splitlines():
        module, _, dependencies = line.partition(":")
        needs[Path(module).stem.replace("-", "_")] = [*reversed(dependencies.split()), module]
    return [
        modules / path for path in dict.fromkeys(p for name in _BOOT_MODULES for p in needs.get(name, []))
    ]
