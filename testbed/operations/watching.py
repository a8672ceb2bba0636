"""Running a sequence with no crash, to see which operations work, and where each changes the disk."""

import re
import tempfile
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from testbed.capture import quiet_run
from testbed.disk.overlay import Overlay
from testbed.errors import CommandFailed, Inconclusive
from testbed.operations import sequences, steps
from testbed.operations.places import Placed, placed
from testbed.operations.sequences import START
from testbed.plan.cell import Cell
from testbed.store.cell_folder import BASELINE_TRACE, CellFolder
from testbed.store.hunt_schema import Operation
from testbed.syscalls.record import Record
from testbed.workload.cell_guest import CellGuest

_EXIT = re.compile(r"\(exit-(\d+)\)")
_ROUNDS = 3  # of leaving out what fails. After those, the sequence ends at its first failure


@dataclass(frozen=True)
class Watched:
    """One operation that has worked."""

    operation: Operation
    calls: list[Placed]

    @property
    def places(self) -> frozenset[str]:
        return frozenset(one.place for one in self.calls)


@dataclass
class WatchedSequence:
    steps: list[Watched] = field(default_factory=list)
    failed: list[Operation] = field(default_factory=list)  # and so were left out
    record: Record | None = None  # None if the supervisor cannot run
    has_acks: bool = False

    @property
    def operations(self) -> list[Operation]:
        return [one.operation for one in self.steps]

    def changes_nothing(self, indexes: Iterable[int]) -> bool:
        return bool(self.record) and not any(self.steps[index].calls for index in indexes)


class _Captured(NamedTuple):
    exits: list[tuple[int, int]]  # the crash point and the status of each
    record: Record | None
    has_acks: bool


class Watcher:
    """For one cell with operations. `ready` gives its guest, for a cell, and the disk that `setup` left."""

    def __init__(
        self, cell: Cell, home: CellFolder, ready: Callable[[Cell], tuple[CellGuest, Overlay]]
    ) -> None:
        self._cell = cell
        self._home = home
        self._ready = ready

    def watch(self, operations: Sequence[Operation]) -> WatchedSequence:
        """What fails may have changed something. The sequence then runs again without it."""
        watched, left = WatchedSequence(), steps.that_fit(self._cell, operations)
        for round_number in range(_ROUNDS):
            outcomes, captured = self._run(left)
            watched.record, watched.has_acks = captured.record, captured.has_acks
            failed = [one for one, has_worked in outcomes if not has_worked]
            watched.failed += (one.operation for one in failed)
            watched.steps = [one for one, has_worked in outcomes if has_worked]
            may_have_changed = (
                self._cell.workload.start or not watched.record or any(one.calls for one in failed)
            )
            if not failed or not may_have_changed:
                break
            if round_number == _ROUNDS - 1:
                del watched.steps[left.index(failed[0].operation) :]
            left = watched.operations
        return watched

    def complaint(self, one: Operation) -> str:
        """What it says when it is the first of a sequence, if it fails there."""
        try:
            self._captured(
                [steps.or_exit(self._cell, each) for each in (*sequences.start_of(self._cell), one)]
            )
        except CommandFailed as failure:
            return f"By itself, it exits with status {failure.status}.\n{failure.output}".strip()
        return ""

    def _run(self, operations: Sequence[Operation]) -> tuple[list[tuple[Watched, bool]], _Captured]:
        def line(one: Operation) -> str:
            wrapped = steps.or_exit if one.name == START else steps.in_its_own_shell
            return f'{wrapped(self._cell, one)}; mark point "(exit-$?)"'

        try:
            captured = self._captured(list(map(line, operations)))
        except CommandFailed as failure:
            if failure.command != "run" or not self._cell.workload.start:
                raise
            raise Inconclusive(
                f"start failed (status {failure.status}). Correct it.\n{failure.output}"
            ) from None
        exits, record = captured.exits, captured.record
        if len(exits) != len(operations):
            raise Inconclusive("an operation ends the shell that runs it. Have it only exit with its status.")
        calls: list[list[Placed]] = [[] for _ in operations]
        for one in placed(record) if record else ():
            index = bisect_right(exits, one.call.call.cut, key=lambda pair: pair[0])
            if index < len(calls):  # any later call is a server's, as it is shut down
                calls[index].append(one)
        watched = map(Watched, operations, calls)
        return [(one, status == 0) for one, (_, status) in zip(watched, exits, strict=True)], captured

    def _captured(self, lines: Sequence[str]) -> _Captured:
        own = steps.with_run(self._cell, ["\n".join(lines) or ":"])
        plain = own.workload.model_copy(update={"check": None, "state": None})
        guest, base = self._ready(own.model_copy(update={"workload": plain, "schedules": ("quiet",)}))
        with tempfile.TemporaryDirectory() as scratch:
            folder = self._home.elsewhere(Path(scratch))
            quiet_run.run(guest, base, folder, None)
            marks = folder.trace(BASELINE_TRACE).marks()
            points = ((cut, mark.key) for cut, mark in marks if mark.verb == "point")
            exits = [(cut, int(found[1])) for cut, name in points if (found := _EXIT.fullmatch(name))]
            return _Captured(
                exits, folder.record(BASELINE_TRACE), any(mark.verb == "ack" for _, mark in marks)
            )
