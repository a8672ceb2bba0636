"""A guest's test disk, and the filesystem on it."""

from collections.abc import Sequence
from typing import Any

from testbed.base import text
from testbed.disk.nbd import Device, NbdServer
from testbed.errors import Inconclusive
from testbed.plan.tables.filesystems import Filesystem
from testbed.vm.agent import probe_events
from testbed.vm.agent.channel import STEP_SECONDS, Request

_NO_READ_AHEAD = {"/sys/block/{device}/bdi/read_ahead_kb": "0"}


class Stack:
    """Swaps, mounts, syncs and releases the test disk of one guest."""

    device: str  # its path in the guest

    def __init__(self, request: Request, server: NbdServer) -> None:
        self._request = request
        self._server = server

    def insert(self, device: Device) -> None:
        """Swap the test disk. The guest must have released the old one."""
        self._server.insert(device)

    def mount(
        self,
        filesystem: Filesystem,
        seconds: float = STEP_SECONDS,
        hold_timers: bool = False,
        reads_ahead: bool = True,
        crashed: bool = False,
    ) -> str | None:
        """Mount the test disk. Return the reason if that fails, or None.

        With `hold_timers`, the kernel commits and writes back on no timer until the disk is released. Without
        `reads_ahead`, it reads only the pages of a file that a program asks for. A `crashed` disk gets no I/O
        scheduler, which only the workload's own requests need.
        """
        settings = filesystem.timer_settings if hold_timers else {}
        settings |= {} if reads_ahead else _NO_READ_AHEAD
        # ext4 refuses its timer's option if it was made with no journal.
        for options in dict.fromkeys(
            [filesystem.mount_without_timer if hold_timers else filesystem.mount, filesystem.mount]
        ):
            how: dict[str, Any] = {"type": filesystem.type, "options": options, "settings": settings}
            reply = self._request("mount", seconds, probed=filesystem.traits.has_jbd2, crashed=crashed, **how)
            if "failure" not in reply:
                break
        if reply.get("oom"):
            raise Inconclusive("the guest ran out of memory while mounting. Raise [guest] memory.")
        return text.tail(str(reply["failure"])) if "failure" in reply else None

    def probe_journals(self) -> None:
        """Prepare for `used_journal_blocks`, which the first mount of ext4 would otherwise do."""
        self._request("probe_journals")

    def used_journal_blocks(self, places: Sequence[tuple[int, int]]) -> set[int] | None:
        """The blocks of ext4's journal that the last mount used, or None if the guest cannot tell them all.

        The guest also drops what it has cached of the journal, which lies at these offsets and lengths.
        """
        reply = self._request("journal_reads", places=places)
        calls = reply.get("calls")
        return probe_events.journal_blocks(reply["blob"], calls) if isinstance(calls, int) else None

    def sync(self, seconds: float = STEP_SECONDS) -> None:
        self._request("sync", seconds)

    def release(self, seconds: float = STEP_SECONDS) -> None:
        """Unmount the test disk if it is mounted, and drop all that the guest has cached from it."""
        self._request("release", seconds)
