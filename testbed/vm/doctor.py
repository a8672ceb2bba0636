"""What this host has, what it lacks, and the command that gets each."""

import getpass
import importlib.util
import os
import platform
import pwd
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from testbed.base.cancellation import Cancellation
from testbed.base.processes import find_tool, run_tool
from testbed.errors import HostError
from testbed.image import apt, cache, rootfs
from testbed.vm import disk_image, systems
from testbed.vm.hypervisor import accelerator, qemu

_BUILD_TOOLS = {"mmdebstrap": "mmdebstrap", "mkfs.erofs": "erofs-utils", "depmod": "kmod"}
_LIBVIRT_PACKAGES = ("libvirt-daemon", "libvirt-daemon-driver-qemu")
_LIBVIRT_DRIVER = "libvirt/connection-driver/libvirt_driver_qemu.so"
_LIBRARY_FOLDERS = (("/usr/lib", "*/"), ("/usr/lib", ""), ("/usr/lib64", ""), ("/usr/local/lib", "**/"))
_LEAST_FREE_GIB = 2


@dataclass(frozen=True)
class Requirement:
    need: Literal["run", "build", "optional"]
    ok: bool
    text: str
    packages: tuple[str, ...] = ()
    advice: str = ""

    @property
    def remedy(self) -> str:
        return shlex.join(_as_root("apt-get", "install", *self.packages)) if self.packages else self.advice


def examine() -> list[Requirement]:
    return [*_for_running(), *_for_building(), *_optional()]


def is_ready(requirements: list[Requirement]) -> bool:
    """With an image in the cache, a host can run plans although it cannot build."""
    has_image = {"root", "kernel"} <= {entry.kind for entry in cache.entries()}
    return all(
        requirement.ok
        for requirement in requirements
        if requirement.need == "run" or (requirement.need == "build" and not has_image)
    )


def missing_packages(requirements: list[Requirement]) -> list[str]:
    return sorted({name for r in requirements if not r.ok and r.need != "optional" for name in r.packages})


def install(requirements: list[Requirement]) -> None:
    if not (packages := missing_packages(requirements)):
        return
    if not shutil.which("apt-get"):
        raise HostError(
            f"this is not Debian or Ubuntu. Install your system's equivalents of: {' '.join(packages)}"
        )
    command = _as_root("apt-get", "install", "-y", "--no-install-recommends", *packages)
    if not shutil.which(command[0]):
        raise HostError(f"there is no sudo here. As root, run: {shlex.join(command[1:])}")
    subprocess.run(_as_root("apt-get", "update"), stdout=sys.stderr)
    if subprocess.run(command, stdout=sys.stderr).returncode:
        raise HostError(f"`{shlex.join(command)}` failed. Mend what it reports above, then try again.")


def _as_root(*words: str) -> list[str]:
    return [*words] if os.geteuid() == 0 else ["sudo", *words]


def _for_running() -> Iterator[Requirement]:
    if find_tool(qemu.PROGRAM):
        yield Requirement("run", True, f"QEMU {qemu.version()}")
    else:
        yield Requirement("run", False, "QEMU runs the guests", ("qemu-system-x86",))
    existing = next(path for path in (cache.root(), *cache.root().parents) if os.path.exists(path))
    free = shutil.disk_usage(existing).free >> 30
    usable = os.access(existing, os.W_OK) and existing.is_dir() and free >= _LEAST_FREE_GIB
    advice = f"set TESTBED_CACHE to a writable folder with {_LEAST_FREE_GIB} GiB free"
    yield Requirement("run", usable, f"a writable cache, {cache.root()} ({free} GiB free)", advice=advice)


def _for_building() -> Iterator[Requirement]:
    elsewhere = "build the image on another machine, and use `testbed image export` and `import`"
    yield Requirement(
        "build", platform.machine() == "x86_64", "an x86-64 host, to build images", advice=elsewhere
    )
    for tool, package in _BUILD_TOOLS.items():
        yield Requirement("build", bool(find_tool(tool)), f"{tool}, to build images", (package,))
    yield Requirement(
        "build", apt.KEYRING.exists(), "Debian's archive keys, to build images", ("debian-archive-keyring",)
    )
    if os.geteuid() == 0:
        return
    yield Requirement(
        "build", bool(find_tool("newuidmap")), "newuidmap, to build images without root", ("uidmap",)
    )
    advice = (
        f"sudo usermod --add-subuids 200000-265535 --add-subgids 200000-265535 {getpass.getuser()}"
        "; on Ubuntu 24.04 also sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0"
    )
    yield Requirement(
        "build", rootfs.can_unshare(), "subordinate ids, to build images without root", advice=advice
    )


def _optional() -> Iterator[Requirement]:
    obstacle = accelerator.obstacle()
    yield Requirement("optional", not obstacle, "KVM, for speed", advice=f"{obstacle}; emulation works")
    yield from _for_libvirt()
    yield Requirement(
        "optional", bool(find_tool(disk_image.TOOL)), "qemu-img, for disk images", ("qemu-utils",)
    )
    if not find_tool(qemu.PROGRAM):
        return
    devices = run_tool([qemu.PROGRAM, "-device", "help"], Cancellation(), timeout=60)
    obstacle = systems.host_obstacle() or (None if "virtio-9p-pci" in devices else "this QEMU has no 9p")
    yield Requirement("optional", not obstacle, 'the host\'s root, for image = "host"', advice=obstacle or "")
    networks = run_tool([qemu.PROGRAM, "-machine", "none", "-netdev", "help"], Cancellation(), timeout=60)
    advice = "install a QEMU that was built with libslirp"
    yield Requirement(
        "optional", "user" in networks.split(), "user networking, for disk images", advice=advice
    )


def _for_libvirt() -> Iterator[Requirement]:
    """No daemon need run: the driver is loaded into the testbed."""
    has_driver = any(next(Path(top).glob(f"{up}{_LIBVIRT_DRIVER}"), None) for top, up in _LIBRARY_FOLDERS)
    yield Requirement("optional", has_driver, "libvirt's QEMU driver", _LIBVIRT_PACKAGES)
    if os.geteuid() == 0:
        has_user = bool({"libvirt-qemu", "qemu"} & {user.pw_name for user in pwd.getpwall()})
        yield Requirement(
            "optional", has_user, "libvirt's own user, for libvirt as root", ("libvirt-daemon-system",)
        )
    has_binding = importlib.util.find_spec("libvirt") is not None
    advice = "with libvirt-dev, gcc and pkg-config installed, pip install 'powerloss-testbed[libvirt]'"
    yield Requirement("optional", has_binding, "libvirt-python", advice=advice)
