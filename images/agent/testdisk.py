"""The test disk: mounting it, and letting go of it so wholly that the host can swap it."""

from __future__ import annotations

import errno
import fcntl
import os
import time
from contextlib import suppress

from agent import linux, paths

_BLKFLSBUF = 0x1261
_BTRFS_IOC_FORGET_DEV = 0x50009405
_FLAGS = {
    "defaults": 0,
    "noatime": linux.MS_NOATIME,
    "nodev": linux.MS_NODEV,
    "nodiratime": linux.MS_NODIRATIME,
    "noexec": linux.MS_NOEXEC,
    "nosuid": linux.MS_NOSUID,
    "relatime": linux.MS_RELATIME,
    "strictatime": linux.MS_STRICTATIME,
}


def _find() -> str:
    for name in os.listdir("/sys/block"):
        serial = f"/sys/block/{name}/serial"
        if os.path.exists(serial) and linux.read(serial) == "testbed":
            return name
    raise OSError("the kernel sees no test disk; it needs CONFIG_VIRTIO_PCI and CONFIG_VIRTIO_BLK")


class Disk:
    """The block device under test, and its mount on /data."""

    def __init__(self) -> None:
        self._name = _find()
        self.device = "/dev/" + self._name
        self._mounted = False
        self._usual_settings: dict[str, str] = {}
        self._scheduler, self._has_scheduler = (
            self.queue("scheduler").partition("[")[2].partition("]")[0],
            True,
        )
        self._kernel_log = os.open("/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK)

    def queue(self, setting: str) -> str:
        return linux.read(f"/sys/block/{self._name}/queue/{setting}")

    def mount(self, kind: str, options: str, settings: dict[str, str]) -> dict[str, object]:
        """`settings` are values for files in /proc and /sys, which hold until the disk is released."""
        self._change(settings)  # xfs starts its timer as it mounts
        words = [word for word in options.split(",") if word]
        flags = sum({_FLAGS.get(word, 0) for word in words})
        os.lseek(self._kernel_log, 0, os.SEEK_END)
        try:
            linux.mount(self.device, paths.DATA, kind, flags, ",".join(w for w in words if w not in _FLAGS))
        except OSError as error:
            cause = f"the kernel has no {kind}" if error.errno == errno.ENODEV else error.strerror
            return {"failure": f"mount: {cause}\n{self._news()}", "oom": error.errno == errno.ENOMEM}
        self._mounted = True
        self._change(settings)  # those of f2fs exist only now
        return {}

    def use_scheduler(self, wanted: bool) -> None:
        """Without its I/O scheduler, an emulated guest replays a long journal a third faster."""
        if wanted != self._has_scheduler:
            self._has_scheduler = wanted
            with suppress(OSError), open(f"/sys/block/{self._name}/queue/scheduler", "w") as setting:
                setting.write(self._scheduler if wanted else "none")

    def sync(self) -> None:
        fd = os.open(paths.DATA, os.O_RDONLY)
        try:
            linux.syncfs(fd)
        finally:
            os.close(fd)

    def drop_cached(self, places: list[list[int]]) -> None:
        """Each place is an offset and a length."""
        fd = os.open(self.device, os.O_RDONLY)
        try:
            for offset, length in places:
                os.posix_fadvise(fd, offset, length, os.POSIX_FADV_DONTNEED)
        finally:
            os.close(fd)

    def release(self) -> None:
        """Unmount, and drop every cached sector. Dropping writes dirty ones, so it comes before the swap."""
        if self._mounted:
            linux.unmount(paths.DATA)
            self._mounted = False
        self._change(self._usual_settings)
        self._usual_settings = {}
        fd = self._open_alone()
        try:
            fcntl.ioctl(fd, _BLKFLSBUF)
        finally:
            os.close(fd)
        if os.path.exists("/dev/btrfs-control") and os.path.exists("/sys/fs/btrfs"):
            # btrfs remembers each device's generation, and refuses an older one.
            with open("/dev/btrfs-control", "rb", 0) as control:
                try:
                    fcntl.ioctl(control, _BTRFS_IOC_FORGET_DEV, bytearray(4096))
                except OSError as error:
                    if error.errno not in (errno.ENOENT, errno.EBUSY):
                        raise

    def _change(self, settings: dict[str, str]) -> None:
        for pattern, value in settings.items():
            path = pattern.format(device=self._name)
            with suppress(FileNotFoundError):
                self._usual_settings.setdefault(path, linux.read(path))
                with open(path, "w") as setting:
                    setting.write(value)

    def _open_alone(self) -> int:
        """An exclusive open succeeds only once no mount, in any namespace, holds the device."""
        deadline = time.monotonic() + 20
        while True:
            try:
                return os.open(self.device, os.O_RDONLY | os.O_EXCL)
            except OSError as error:
                if error.errno != errno.EBUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.005)

    def _news(self) -> str:
        lines: list[str] = []
        while True:
            try:
                entry = os.read(self._kernel_log, 8192).decode(errors="replace")
            except BrokenPipeError:
                continue
            except BlockingIOError:
                return "\n".join(lines[-10:])
            lines.append(entry.partition(";")[2].split("\n")[0])
