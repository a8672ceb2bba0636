"""The syncs that `testbed fix` has the guest make. They go into the record like the workload's own."""

import stat
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Literal

from testbed.errors import SupervisorFailed
from testbed.syscalls.record import Call, File, Record, RecordedCall, Return, Turn

_MAX_ERRNO = 4095


@dataclass(frozen=True)
class AddedSync:
    """A sync to make right after a call of the workload's."""

    fix: int
    name: Literal["fsync", "fdatasync"]
    folder: str | None  # None for the file of that call


Adding = Callable[[Record, RecordedCall], Sequence[AddedSync]]


class AddedSyncs:
    """Those of one execution. `so_far` is its record, for `adding` to read."""

    def __init__(self, adding: Adding | None) -> None:
        self.so_far = Record() if adding else None
        self._adding = adding
        self._due: dict[int, tuple[Call, Sequence[AddedSync]]] = {}  # by the id of the call that they follow
        self._begun: list[Call] = []  # which the guest is about to make
        self._ids = count(-1, -1)

    def follow(self, call: Call) -> bool:
        """Whether this call, which has just returned, gets any."""
        if self._adding and self.so_far and (syncs := self._adding(self.so_far, self.so_far.calls[call.id])):
            self._due[call.id] = call, syncs
        return call.id in self._due

    def begin(self, turn: Turn, cut: int) -> list[tuple[str, str]]:
        """Their turn has come. Returns the name and the path of each."""
        if turn.id not in self._due:
            raise SupervisorFailed("the supervisor lost a call")
        call, syncs = self._due.pop(turn.id)
        for sync in syncs:
            number = next(self._ids)
            file = File(number, stat.S_IFDIR, 0, sync.folder) if sync.folder else call.file
            made = Call("call", number, call.thread, sync.name, (0,) * 6, "none", 0, [file], 0, syncs=True)
            self._begun.append(replace(made, added=sync.fix, cut=cut))
        return [(sync.name, sync.folder or way_to_the_file(call) or "") for sync in syncs]

    def finish(self, result: int, cut: int) -> list[Call | Return]:
        """The next one has returned. Returns its events."""
        if not -_MAX_ERRNO <= result <= 0:
            raise SupervisorFailed("the guest gave a malformed result of a sync")
        if not self._begun:
            return []
        call = self._begun[0]
        self._begun = [replace(later, cut=cut) for later in self._begun[1:]]
        return [call, Return("return", call.id, result, cut=cut)]


def way_to_the_file(call: Call) -> str | None:
    """A path in the sandbox. Through its descriptor, a file is found even if it has no name."""
    if call.descriptor is not None:
        return f"/proc/{call.thread}/fd/{call.descriptor}"
    return call.file.path if call.file else None
