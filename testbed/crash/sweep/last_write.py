"""The last write that the baseline has acknowledged. Damage to that alone cannot be told from a torn write."""

from collections import defaultdict
from collections.abc import Sequence

from testbed.base import spans
from testbed.base.spans import NEVER, Span
from testbed.crash.session import CellSession
from testbed.crash.sweep.file_sectors import FileSector
from testbed.disk.crash_states import CrashState
from testbed.faults.fault import Damage
from testbed.store.cell_folder import BASELINE_TRACE
from testbed.syscalls.record import RecordedCall

_NO_FILE = 0
_SYNCS_OF_ALL_FILES = ("sync", "syncfs", "ioctl")


class LastWrite:
    """Several acks can share it, as in a group commit."""

    def __init__(self, session: CellSession) -> None:
        history = session.oracle.histories[BASELINE_TRACE]
        record = session.folder.record(BASELINE_TRACE)
        acks = [cut for cut, mark in history.marks if mark.verb == "ack"]
        calls = [one for one in record.calls.values() if not one.has_failed] if record else []
        writes = [one for one in calls if one.call.effect == "contents"]
        if record and acks:
            written_at = max((one.call.cut for one in writes if one.call.cut < acks[-1]), default=0)
            shared = [cut for cut in acks if cut > written_at]
        else:
            shared = acks[-1:]
        # The last crash point at which it is not owed.
        self.before = shared[0] - 1 if shared else history.last_cut
        self.acks = sum(cut > self.before and mark.verb == "ack" for cut, mark in history.trace_marks)
        began = max((cut for cut in acks if cut <= self.before), default=0)
        whole = _known_to_be_whole([one for one in calls if began <= one.call.cut <= self.before])
        own = [one for one in writes if one.call.cut >= began and one.call.id not in whole]
        if record:
            began = own[0].call.cut if own else history.last_cut
        # Where a file's number changes from one mount to the next, the calls cannot tell whose bytes these are.
        self._calls_tell = bool(record and record.has_results) and session.cell.keeps_inodes
        self._earlier_disk = session.space(BASELINE_TRACE).disk(session.recovery, CrashState(began))
        assert session.prepared.final
        self._final_disk = session.prepared.final
        self._bytes: dict[int, list[Span]] = defaultdict(list)
        for one in own:
            if one.call.file and one.call.offset is not None and one.returned:
                self._bytes[one.call.file.inode].append(
                    (one.call.offset, one.call.offset + one.returned.result - 1)
                )

    def has(self, place: FileSector, damage: Damage) -> bool:
        """Whether it has stored any of these bytes. If the calls cannot tell: whether it changed their sector."""
        if not self._calls_tell:
            sector = self._final_disk.sector
            start = place.at // sector * sector
            return self._earlier_disk.read(start, sector) != self._final_disk.read(start, sector)
        own = spans.union(span for span in self._bytes[place.inode] if span[0] <= span[1])
        offset = place.offset + damage.start
        return bool(spans.intersect(own, [(offset, offset + damage.length - 1)]))


def _known_to_be_whole(calls: Sequence[RecordedCall]) -> set[int]:
    """The ids of the writes that no power cut could have torn, and of which recovery can know that.

    Each was synced before its file was renamed, or before another write began that was synced too.
    """
    whole: set[int] = set()
    next_whole_sync_ends: dict[int | None, int] = {}  # by volume; None stands for all
    next_sync_ends: dict[int, int] = {}  # by inode, as is the next
    last_rename: dict[int, int] = {}
    last_synced_write = 0
    for one in reversed(calls):
        call, inode = one.call, one.call.file.inode if one.call.file else _NO_FILE
        if call.syncs and (call.name in _SYNCS_OF_ALL_FILES or not call.file):
            next_whole_sync_ends[call.volume] = one.ended
        elif call.syncs:
            next_sync_ends[inode] = one.ended
        if call.name.startswith("rename") and call.files[0]:
            last_rename.setdefault(call.files[0].inode, one.began)
        if call.effect != "contents":
            continue
        synced = min(
            next_sync_ends.get(inode, NEVER),
            *(next_whole_sync_ends.get(v, NEVER) for v in (None, call.volume)),
        )
        if synced < max(last_synced_write, last_rename.get(inode, 0)):
            whole.add(call.id)
        if synced < NEVER and call.offset is not None:
            last_synced_write = max(last_synced_write, one.began)
    return whole
