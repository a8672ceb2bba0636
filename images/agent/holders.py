"""What a command can leave in the kernel that keeps a disk in use: swap space, and block devices on top of it."""

from __future__ import annotations

import fcntl
import os
from contextlib import suppress

from agent import linux

_LOOP_CLR_FD = 0x4C01
# For each kind of device: the file in /sys/block that names one, and what to call it.
_KINDS = {
    "loop": ("loop/backing_file", "the loop device /dev/{device} on {name} (`losetup --detach`)"),
    "dm-": ("dm/name", "the device-mapper device {name} (`dmsetup remove`)"),
    "md": ("md/level", "the RAID array /dev/{device} (`mdadm --stop`)"),
}


class Holders:
    """Those that have appeared since this was made. The earlier ones belong to the guest's own system."""

    def __init__(self) -> None:
        self._own = {*_swaps(), *_devices()}

    def remove(self, places: list[str]) -> None:
        """Turn off the swap space on loop devices and in these mounts, and detach the loop devices."""
        for swap in _swaps().keys() - self._own:
            # The kernel gives the path within its mount, since that mount's namespace has gone.
            path = swap.encode("latin-1").decode("unicode_escape").encode("latin-1")
            for folder in [*places, "/dev"] if swap.startswith("/loop") else places:
                with suppress(OSError):
                    linux.swapoff(folder.encode() + path)
        for device in _devices().keys() - self._own:
            if device.startswith("loop"):  # one that is still open is detached when it is closed
                with suppress(OSError), open("/dev/" + device, "rb", 0) as loop:
                    fcntl.ioctl(loop, _LOOP_CLR_FD)

    def describe(self) -> list[str]:
        return [words for name, words in sorted((_swaps() | _devices()).items()) if name not in self._own]


def _swaps() -> dict[str, str]:
    """By their paths, as the kernel escapes them. Each character is a byte."""
    with suppress(FileNotFoundError), open("/proc/swaps", "rb", 0) as file:
        paths = [line.split(b" ")[0].decode("latin-1") for line in file.read().split(b"\n")[1:-1]]
        return {path: f"the swap space {path} (`swapoff`)" for path in paths}
    return {}


def _devices() -> dict[str, str]:
    found = {}
    for device in os.listdir("/sys/block"):
        for prefix, (source, words) in _KINDS.items():
            if device.startswith(prefix):
                with suppress(OSError), open(f"/sys/block/{device}/{source}", "rb", 0) as file:
                    name = file.read().decode(errors="replace").strip()
                    found[device] = words.format(device=device, name=name)
    return found
