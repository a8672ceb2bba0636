"""A guest's test disks, and the layers and filesystems on them. images/agent/testdisk.py is the guest's end."""

import shlex
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from testbed.base import text
from testbed.disk.nbd import Device, NbdServer
from testbed.disk.overlay import Overlay
from testbed.disk.part import Part
from testbed.errors import GuestLost, HostError, Inconclusive
from testbed.plan.cell import Cell
from testbed.plan.tables.disks import Volume
from testbed.plan.tables.filesystems import CUSTOM, FILESYSTEMS
from testbed.vm.agent import probe_events
from testbed.vm.agent.channel import STEP_SECONDS, Request
from testbed.vm.assembly import Assembly, ScriptFailed
from testbed.vm.machine import Disk
from testbed.vm.top_device import TopDevice

FORMAT_SECONDS = 1800

_NO_READ_AHEAD = {"/sys/block/{device}/bdi/read_ahead_kb": "0"}
# Of every type, since a command may have mounted any of them from a file.
_FORGET_IOCTLS = {name: traits.forget_ioctl for name, traits in FILESYSTEMS.items() if traits.forget_ioctl}
# By type, since the script of a custom filesystem may have mounted any of them.
_COMMIT_IOCTLS = {name: traits.commit_ioctls for name, traits in FILESYSTEMS.items() if traits.commit_ioctls}


def disks_of(cell: Cell) -> tuple[Disk, ...]:
    """The block devices that the cell's guests have."""
    return tuple(Disk(number, device.size, cell.disk.sector) for number, device in enumerate(cell.devices))


class Stack:
    """Swaps, formats, mounts, syncs and releases the test disks of one guest, all of them together.

    To the host they are one disk, in which each has its part. `require_idle` raises if the guest has not finished
    what it was last asked for.
    """

    def __init__(
        self,
        servers: Mapping[Disk, NbdServer],
        request: Request,
        tool: Callable[[Sequence[str], float], tuple[int, str]],
        require_idle: Callable[[], None],
    ) -> None:
        self._servers = servers
        self._request = request
        self._tool = tool
        self._require_idle = require_idle
        self._in_use = False  # the guest's kernel may still read and write the disks
        self._assemblies: list[Assembly] = []  # one for each volume
        self._seed = 0
        self.devices: list[str] = []  # their paths in the guest
        self.tops: dict[int, TopDevice] = {}  # of the crashed volumes that have ext4's journal on layers
        self.needs_setup = False  # even if the plan has no command for that

    @property
    def volumes(self) -> list[Volume]:
        return [assembly.volume for assembly in self._assemblies]

    def identify(self, seen: object) -> None:
        """Take the disks' paths from what the agent says of them when it starts."""
        # A guest that sees no cache sends no flush, and every record would look lost.
        wanted = [["write back", disk.sector] for disk in self._servers]
        if not isinstance(seen, dict) or list(seen.values()) != wanted:
            raise HostError(
                "the guest does not see the disk's write cache and sector size. Check the hypervisor."
            )
        self.devices = [text.tail(path, 1) for path in seen]

    def arrange(self, cell: Cell, folders: Sequence[str], root: str) -> None:
        """Call it after each start of the agent. `folders` lie on the first volume, for commands in this `root`."""
        self._assemblies, self._seed, described = [], cell.crash.seed, []
        places = [
            [place for place, device in enumerate(cell.devices) if device.volume == number]
            for number in range(len(cell.volumes))
        ]
        for number, volume in enumerate(cell.volumes):
            offset = cell.layout.bytes_of(number).start if volume.filesystem.maps_extents else None
            described.append({"path": volume.path, "devices": places[number], "offset": offset})
        has_scripts = any(filesystem.stack or filesystem.traits.needs_mtab for filesystem in cell.filesystems)
        reply = self._request(
            "arrange", volumes=described, folders=list(folders), root=root, scripts=has_scripts
        )
        for number, volume in enumerate(cell.volumes):
            devices = [self.devices[place] for place in places[number]]
            variables = cell.environment | {"MOUNT": str(reply["mounts"][number])}
            self._assemblies.append(Assembly(self._request, number, volume, devices, variables))
        self.needs_setup = bool(reply.get("has_outside")) or any(one.overlay for one in cell.filesystems)

    def insert(self, device: Device) -> None:
        """Swap the disks. A guest that has not released the old ones is lost."""
        self._require_idle()
        if self._in_use:
            raise GuestLost("the guest has not released its last disk.")
        start, lock = 0, threading.Lock()
        for disk, server in self._servers.items():
            server.insert(Part(device, start, disk.size, lock) if len(self._servers) > 1 else device)
            start += disk.size

    def eject(self) -> None:
        """Before the machine is reset or destroyed: let nothing more reach the devices, whatever it is doing."""
        for disk, server in self._servers.items():
            server.insert(Overlay(disk.size, disk.sector))
        self._in_use = False

    def format(self) -> Overlay:
        """Insert new disks, and make each volume's layers and its empty filesystem. Returns them, released."""
        self.insert(disk := Overlay(sum(one.size for one in self._servers), next(iter(self._servers)).sector))
        for assembly in self._assemblies:
            command = assembly.volume.filesystem.mkfs_command
            try:
                device = assembly.create(FORMAT_SECONDS)
                status, output = self._mkfs(assembly, [*command, device]) if command else (0, "")
            except ScriptFailed as failure:
                raise Inconclusive(f"the disk {assembly.volume.name} cannot be made. {failure}") from None
            finally:
                self.release()
            if status != 0:
                raise Inconclusive(f"`{' '.join(command)}` failed. Check mkfs and the disk's size.\n{output}")
        return disk

    def _mkfs(self, assembly: Assembly, words: list[str]) -> tuple[int, str]:
        if assembly.volume.filesystem.traits.needs_mtab:  # only the root of the stack's scripts has that file
            return assembly.shell(shlex.join(words), {}, FORMAT_SECONDS)
        return self._tool(words, FORMAT_SECONDS)

    @contextmanager
    def attached(self, number: int, seconds: float, degrades: bool) -> Iterator[str]:
        """The device that has one volume's filesystem, which is not mounted. Raises `ScriptFailed`."""
        try:
            yield self._assemblies[number].attach(seconds, missing=self._seed if degrades else None)
        except ScriptFailed:
            self.release(seconds)
            raise
        self.release(seconds)

    def mount(
        self,
        seconds: float = STEP_SECONDS,
        hold_timers: bool = False,
        reads_ahead: bool = True,
        crashed: bool = False,
        degrades: bool = False,
    ) -> str | None:
        """Mount the volumes. Return the reason if that fails, or None. They must be released in either case.

        With `hold_timers`, the kernel commits and writes back on no timer until the disks are released. Without
        `reads_ahead`, it reads only the pages of a file that a program asks for. A `crashed` disk gets no I/O
        scheduler, which only the workload's own requests need. With `degrades`, a RAID lacks a member if its plan
        says so.
        """
        self._in_use, self.tops = True, {}
        for assembly in self._assemblies:
            filesystem = assembly.volume.filesystem
            settings = filesystem.timer_settings if hold_timers else {}
            settings |= {} if reads_ahead else _NO_READ_AHEAD
            try:
                source = assembly.attach(seconds, self._seed if degrades else None, hold_timers)
                if crashed and filesystem.layers and filesystem.traits.has_jbd2:
                    self.tops[assembly.number] = TopDevice(self._request, source)
                failure = self._mount(
                    assembly, seconds, hold_timers, source=source, settings=settings, crashed=crashed
                )
            except ScriptFailed as error:
                failure = str(error)
            if failure:
                return f"the disk {assembly.volume.name}: {failure}" if len(self._assemblies) > 1 else failure
        return None

    def _mount(self, assembly: Assembly, seconds: float, hold_timers: bool, **how: Any) -> str | None:
        filesystem = assembly.volume.filesystem
        traits = filesystem.traits
        how |= {
            "volume": assembly.number,
            "type": None if filesystem.type == CUSTOM else filesystem.type,
            "overlay": filesystem.overlay,
            "commit": {
                "ioctls": _COMMIT_IOCTLS,
                "has_own_log": traits.has_own_log,
                "tool": traits.commit_tool,
            },
            "probed": traits.has_jbd2,
        }
        # ext4 refuses its timer's option if it was made with no journal.
        choices = [filesystem.mount_without_timer if hold_timers else filesystem.mount, filesystem.mount]
        for options in dict.fromkeys(choices):
            reply = self._request("mount", seconds, options=options, **how)
            if "failure" not in reply:
                return None
        if reply.get("oom"):
            raise Inconclusive("the guest ran out of memory while mounting. Raise [guest] memory.")
        return text.tail(str(reply["failure"]))

    def begin_setup(self) -> None:
        """Give the folders outside /data the files that the image has there."""
        if failure := self._request("begin_setup", FORMAT_SECONDS).get("failure"):
            raise Inconclusive(
                "the image's files cannot be copied to the test disk. Check that each of [disk] paths is a folder, "
                f"or raise the disk's size.\n{text.tail(str(failure))}"
            )

    def end_setup(self) -> None:
        self._request("end_setup")

    def probe_journals(self) -> None:
        """Prepare for `used_journal_blocks`, which the first mount of ext4 would otherwise do."""
        self._request("probe_journals")

    def used_journal_blocks(self, volume: int, places: Sequence[tuple[int, int]]) -> set[int] | None:
        """The blocks of ext4's journal that a volume's last mount used, or None if the guest cannot tell them all.

        The guest also drops what it has cached of the journal, which lies at these offsets and lengths.
        """
        reply = self._request("journal_reads", volume=volume, places=places)
        calls = reply.get("calls")
        return probe_events.journal_blocks(reply["blob"], calls) if isinstance(calls, int) else None

    def sync(self, seconds: float = STEP_SECONDS) -> None:
        self._request("sync", seconds)

    def sync_after_errors(self, seconds: float = STEP_SECONDS) -> bool:
        """Returns whether the filesystems still work. After an I/O error, one may need a new mount."""
        return self._request("sync_after_errors", seconds).get("works") is True

    def release(self, seconds: float = STEP_SECONDS) -> None:
        """Unmount the volumes, take their stacks apart, and drop all that the guest has cached from the disks."""
        has_stacks, said = any(assembly.is_attached for assembly in self._assemblies), ""
        for assembly in reversed(self._assemblies) if has_stacks else ():
            by_a_script = assembly.volume.filesystem.type == CUSTOM
            self._require_free(
                self._request("unmount", seconds, volume=assembly.number, by_a_script=by_a_script)
            )
            said += assembly.detach(seconds)
        self._require_free(self._request("release", seconds, forget=_FORGET_IOCTLS, servers=has_stacks), said)

    def _require_free(self, reply: Mapping[str, Any], said: str = "") -> None:
        self._in_use = "holders" in reply
        if self._in_use and said:
            raise Inconclusive(f"the test disk stays in use after its stack was taken apart. {said}")
        if self._in_use:  # not GuestLost: a retry would leave the same behind
            holders = (
                text.tail(str(reply["holders"]), 1)
                or "something in the kernel, which the testbed cannot name"
            )
            raise Inconclusive(
                f"a command has ended, but left the test disk in use by {holders}. "
                "Have the command remove that before it exits."
            )
