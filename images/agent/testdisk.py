"""The volumes under test: mounting them, and letting go of them so wholly that the host can swap their disks.

What differs between filesystems comes with the host's requests (testbed/vm/stack.py).
"""

from __future__ import annotations

import errno
import fcntl
import os
import stat
import time
from contextlib import suppress

from agent import block_devices, linux, paths, places
from agent.holders import Holders

TYPE_CHECKING = False  # importing `typing` would slow every boot
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

# The kernel may take a moment to let go of a disk. With a holder in sight, it is no use to wait long.
_BUSY_SECONDS = 20
_HELD_SECONDS = 3
# The options that mount(8) passes as flags: each sets some, and clears some.
_FLAGS = {
    "defaults": (0, 0),
    "rw": (0, linux.MS_RDONLY),
    "ro": (linux.MS_RDONLY, 0),
    "sync": (linux.MS_SYNCHRONOUS, 0),
    "async": (0, linux.MS_SYNCHRONOUS),
    "dirsync": (linux.MS_DIRSYNC, 0),
    **{
        word: change
        for name, flag in [
            ("lazytime", linux.MS_LAZYTIME),
            ("relatime", linux.MS_RELATIME),
            ("strictatime", linux.MS_STRICTATIME),
        ]
        for word, change in [(name, (flag, 0)), ("no" + name, (0, flag))]
    },
    **{
        word: change
        for name, flag in [
            ("atime", linux.MS_NOATIME),
            ("diratime", linux.MS_NODIRATIME),
            ("dev", linux.MS_NODEV),
            ("exec", linux.MS_NOEXEC),
            ("suid", linux.MS_NOSUID),
        ]
        for word, change in [(name, (0, flag)), ("no" + name, (flag, 0))]
    },
}
# How a filesystem that has failed, or is full, refuses a commit. A timer would get no further.
_HAS_FAILED = (errno.EROFS, errno.EIO, errno.ENOSPC, errno.EDQUOT, errno.EUCLEAN, errno.ESHUTDOWN)

volumes: list[Volume] = []


class Refused(Exception):
    """A filesystem has not done what the test relies on. It is no OSError, since callers pass over those."""


def arrange(described: list[dict[str, Any]]) -> None:
    """After `places.arrange`."""
    volumes[:] = [
        Volume(places.own(path), [block_devices.served()[number] for number in one["devices"]], one["offset"])
        for path, one in zip(places.volumes, described)  # noqa: B905
    ]


def mounted() -> list[Volume]:
    return [volume for volume in volumes if volume.is_mounted]


def offset_of(own_path: str) -> int | None:
    """Where the host has the byte 0 of this file's filesystem. None if a file's extents tell it nothing."""
    return volumes[places.volume_of(own_path)].offset


def release(holders: Holders) -> list[str] | None:
    """Returns None; or, if a disk stays in use, whatever may be the cause."""

    def attempt() -> None:
        for volume in reversed(volumes):  # so that the settings end as they were before the first mount
            volume.unmount()
        for device in block_devices.served():
            device.release()

    return when_free(holders, attempt)


def when_free(holders: Holders, attempt: Callable[[], None]) -> list[str] | None:
    """As `release`, for any step that fails while a disk is in use."""
    holders.remove([volume.place for volume in mounted()])
    started = time.monotonic()
    while True:
        try:
            attempt()
            return None
        except OSError as error:
            if error.errno != errno.EBUSY:
                raise
        left = holders.describe()
        if time.monotonic() - started > (_HELD_SECONDS if left else _BUSY_SECONDS):
            return left
        time.sleep(0.005)


def forget(ioctls: dict[str, tuple[str, int]]) -> None:
    """Have the drivers of these filesystems, as far as they are loaded, forget the disks that they have seen."""
    for kind, (path, number) in ioctls.items():
        if os.path.exists(path) and os.path.exists("/sys/fs/" + kind):
            with open(path, "rb", 0) as control:
                try:
                    fcntl.ioctl(control, number, bytearray(4096))
                except OSError as error:
                    if error.errno not in (errno.ENOENT, errno.EBUSY):
                        raise


class Volume:
    """A filesystem under test, and its mount on `place`."""

    def __init__(self, place: str, devices: list[block_devices.BlockDevice], offset: int | None) -> None:
        self.place = place
        self.devices = devices
        self.offset = offset
        self.is_mounted = False
        self._source, self._name = devices[0].path, devices[0].name  # of what is mounted
        self._root = place  # of the filesystem itself, which an overlay may cover
        self._commit: dict[str, Any] = {}
        self._type, self._is_custom = "", False
        self._usual_settings: dict[str, str] = {}

    def mount(self, request: dict[str, Any]) -> None:
        """With no `type`, a script has mounted it. The `settings` in /proc and /sys hold until it is unmounted."""
        self._source = request["source"] or self.devices[0].path
        self._name = _kernels_name(self._source) or self.devices[0].name
        self._change(request["settings"])  # xfs starts its timer as it mounts
        if request["type"]:
            linux.mount(self._source, self.place, request["type"], *_flags_and_data(request["options"]))
        elif not os.path.ismount(self.place):
            raise OSError(errno.ENOENT, "attach has mounted nothing on $MOUNT")
        self.is_mounted = True
        self._commit = request["commit"]
        self._type = request["type"] or _type_mounted_on(self.place)
        self._is_custom = not request["type"]
        self._change(request["settings"])  # those of f2fs exist only now
        if request["overlay"]:
            self._mount_the_overlay()

    def end_setup(self) -> None:
        """From the next mount on, what it holds is the lower layer of its overlay."""
        if self._root != self.place:
            status = os.stat(f"{self._root}/lower")
            for name in ("work", "upper"):
                os.mkdir(f"{self._root}/{name}")
            os.chown(f"{self._root}/upper", status.st_uid, status.st_gid)
            os.chmod(f"{self._root}/upper", status.st_mode)

    def sync(self) -> None:
        fd = os.open(self._root, os.O_RDONLY)
        try:
            linux.syncfs(fd)
        finally:
            os.close(fd)

    def write_all(self) -> None:
        """For one that keeps its power."""
        try:
            self.sync()
        except OSError as error:
            raise Refused(f"a disk that keeps its power cannot be synced: {error.strerror}") from None
        self.devices[-1].say_that_all_is_written()

    def sync_after_errors(self) -> bool:
        """Returns False if the filesystem has shut down, or has turned read-only."""
        with suppress(OSError):  # it may report an earlier error, once
            self.sync()
        try:
            os.chown(self._root, -1, -1)
            self.sync()
            # Under Linux 6.12, ext4 notices an aborted journal at the first change, and only refuses the second.
            os.chown(self._root, -1, -1)
            self.sync()
        except OSError:
            return False
        return True

    def commit(self) -> None:
        """Metadata goes to the disk, and no more data than the filesystem itself insists on."""
        try:
            if tool := self._commit["tool"]:
                self._commit_with([*tool, self._source])
            elif self._is_custom:
                self._commit_or_sync()
            else:
                self._commit_by_calls()
        except OSError as error:
            if error.errno not in _HAS_FAILED:
                raise Refused(f"the filesystem cannot be made to commit: {error.strerror}") from None

    def _commit_with(self, words: list[str]) -> None:
        if status := os.waitstatus_to_exitcode(
            os.waitpid(os.posix_spawnp(words[0], words, os.environ), 0)[1]
        ):
            raise Refused(f"the filesystem cannot be made to commit: `{' '.join(words)}` exits with {status}")

    def _commit_or_sync(self) -> None:
        """An unknown filesystem may take an fsync of its root for no commit. It then writes nothing."""
        before = [device.writes() for device in self.devices]
        self._commit_by_calls()
        if [device.writes() for device in self.devices] == before:
            self.sync()

    def _commit_by_calls(self) -> None:
        ioctls = self._commit["ioctls"].get(self._type)
        journaled = ioctls or self._commit["has_own_log"] or self._has_jbd2()
        # With no journal, metadata waits in the device's own page cache.
        fd = os.open(self._root if journaled else self._source, os.O_RDONLY)
        try:
            if ioctls:
                argument = bytes(8)
                for number in ioctls:
                    argument = fcntl.ioctl(fd, number, argument)
                return
            if journaled:
                _renew_ctime(fd)
            os.fsync(fd)
        finally:
            os.close(fd)

    def drop_cached(self, places: list[list[int]]) -> None:
        """Of the device that is mounted. Each place is an offset and a length."""
        with open(self._source, "rb", 0) as device:
            for offset, length in places:
                os.posix_fadvise(device.fileno(), offset, length, os.POSIX_FADV_DONTNEED)

    def unmount(self, leaves_it_to_a_script: bool = False) -> None:
        if self._root != self.place:
            if not os.path.samefile(self._root, self.place):
                linux.unmount(self.place)
            linux.unmount(self._root)
            self._root = self.place
        if not leaves_it_to_a_script and (self.is_mounted or os.path.ismount(self.place)):
            linux.unmount(self.place)
        self.is_mounted = False
        self._change(self._usual_settings)
        self._usual_settings = {}

    def _mount_the_overlay(self) -> None:
        os.makedirs(root := f"{paths.HOME}/{self.devices[0].name}", exist_ok=True)
        linux.mount(self.place, root, flags=linux.MS_BIND)
        linux.mount("", root, flags=linux.MS_PRIVATE)  # or the overlay would cover this one too
        self._root = root
        if os.path.exists(f"{root}/upper"):
            options = f"lowerdir={root}/lower,upperdir={root}/upper,workdir={root}/work"
            linux.mount("overlay", self.place, "overlay", options=options)
        else:
            os.makedirs(f"{root}/lower", exist_ok=True)
            linux.mount(f"{root}/lower", self.place, flags=linux.MS_BIND)

    def _has_jbd2(self) -> bool:
        journals = os.listdir("/proc/fs/jbd2") if os.path.exists("/proc/fs/jbd2") else []
        return any(name.startswith(self._name + "-") for name in journals)

    def _change(self, settings: dict[str, str]) -> None:
        for pattern, value in settings.items():
            path = pattern.format(device=self._name)
            with suppress(FileNotFoundError):
                self._usual_settings.setdefault(path, linux.read(path))
                with open(path, "w") as setting:
                    setting.write(value)


def _type_mounted_on(place: str) -> str:
    mounts = (line.split() for line in linux.read("/proc/self/mounts").splitlines())
    return {words[1]: words[2] for words in mounts}.get(place, "")


def _renew_ctime(fd: int) -> None:
    """That puts a directory in the running transaction. A FUSE server may lack the call."""
    try:
        os.fchown(fd, -1, -1)
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.EOPNOTSUPP):
            raise


def _flags_and_data(options: str) -> tuple[int, str]:
    words, flags = [word for word in options.split(",") if word], 0
    for sets, clears in (_FLAGS[word] for word in words if word in _FLAGS):
        flags = flags & ~clears | sets
    return flags, ",".join(word for word in words if word not in _FLAGS)


def _kernels_name(source: str) -> str | None:
    """Such as dm-0. None if it is no block device."""
    if not source.startswith("/dev/mapper/"):
        return os.path.basename(source) if source.startswith("/dev/") else None
    status = os.stat(source)
    return f"dm-{os.minor(status.st_rdev)}" if stat.S_ISBLK(status.st_mode) else None
