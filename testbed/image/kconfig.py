"""What a kernel must have been built with, and what a kernel's image says about itself."""

import re
import zlib
from contextlib import suppress
from pathlib import Path

from testbed.errors import UsageError

# docs/guests.md lists both.
BUILT_IN = (
    *("X86_64", "BINFMT_ELF", "BINFMT_SCRIPT", "BLK_DEV_INITRD", "DEVTMPFS", "PROC_FS", "SYSFS", "TMPFS"),
    *("PCI", "SERIAL_8250_CONSOLE", "UNIX98_PTYS", "UNIX", "INET", "IPC_NS", "NET_NS", "PID_NS", "UTS_NS"),
)
MAY_BE_MODULES = ("VIRTIO_PCI", "VIRTIO_BLK", "VIRTIO_CONSOLE", "EROFS_FS", "OVERLAY_FS")

_HEADER_MAGIC, _VERSION_POINTER, _SETUP = 0x202, 0x20E, 0x200  # from Linux's x86 boot protocol
_DEPTH_IN_TREE = 4  # arch/x86/boot/bzImage


def release_of(image: bytes, path: Path) -> str:
    found = None
    if image[_HEADER_MAGIC : _HEADER_MAGIC + 4] == b"HdrS":
        at = _SETUP + int.from_bytes(image[_VERSION_POINTER : _VERSION_POINTER + 2], "little")
        found = re.match(rb"(\d[\w.+~-]+) ", image[at : at + 100])
    elif image.startswith(b"\x7fELF"):
        found = re.search(rb"Linux version (\d[\w.+~-]+) \(", image)
    if not found:
        raise UsageError(f"kernels: {path} is not a Linux kernel. Give the build's arch/x86/boot/bzImage.")
    return found[1].decode()


def find(image: bytes, path: Path, release: str) -> str | None:
    """The config: inside the kernel, beside it as in a package, or at the top of its build tree."""
    if (at := image.find(b"IKCFG_ST")) >= 0:
        with suppress(zlib.error):
            return zlib.decompressobj(wbits=31).decompress(image[at + 8 :]).decode(errors="replace")
    places = [path.with_name(f"config-{release}"), path.with_name("config")]
    places += [up / ".config" for up in path.parents[:_DEPTH_IN_TREE]]
    for place in places:
        with suppress(OSError):
            config = place.read_text("utf-8", "replace")
            if "Kernel Configuration" in config[:300]:  # other programs have a .config too
                return config
    return None


def check(config: str, release: str, modules: set[str]) -> None:
    """`modules` are the names of those that came with it."""
    values = dict(re.findall(r"^CONFIG_(\w+)=([ym])$", config, re.MULTILINE))
    lacking = [name for name in BUILT_IN if values.get(name) != "y"]
    lacking += [name for name in MAY_BE_MODULES if name not in values]
    if lacking:
        options = " ".join(f"CONFIG_{name}=y" for name in lacking)
        raise UsageError(f"kernels: {release} cannot be a guest's kernel. Build it again with {options}.")
    loadable = [name for name in MAY_BE_MODULES if values[name] == "m"]
    if absent := [name for name in loadable if name.lower().removesuffix("_fs") not in modules]:
        options = " ".join(f"CONFIG_{name}=m" for name in absent)
        raise UsageError(
            f"kernels: {release} has {options}, and those modules were not found. "
            'Run `make modules`, and give the build tree as modules = "DIR".'
        )
