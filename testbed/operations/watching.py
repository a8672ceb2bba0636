"""Running a sequence with no crash, to see which operations work, and where each changes the disk."""

import re
import tempfile
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from testbed.capture import quiet_run
from testbed.disk.overlay import Overlay
from testbed.errors import CommandFailed, Inconclusive
from testbed.operations import steps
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

    @property
    def operations(self) -> list[Operation]:
        return [one.operation for one in self.steps]

    def changes_nothing_until(self, index: int) -> bool:
        return bool(self.record) and not any(one.calls for one in self.steps[: index + 1])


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
            outcomes, watched.record = self._run(left)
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
        start = [str(self._cell.workload.start)] if self._cell.workload.start else []
        lines = [f"( {line}\n) || exit" for line in (*start, steps.command(self._cell, one))]
        try:
            self._captured(lines)
        except CommandFailed as failure:
            return f"By itself, it exits with status {failure.status}.\n{failure.output}".strip()
        return ""

    def _run(self, operations: Sequence[Operation]) -> tuple[list[tuple[Watched, bool]], Record | None]:
        def line(one: Operation) -> str:
            must_work = " || exit" if one.name == START else ""
            return f'{steps.in_a_subshell(self._cell, one)}{must_work}; mark point "(exit-$?)"'

        try:
            exits, record = self._captured(list(map(line, operations)))
        except CommandFailed as failure:
            raise self._why_it_failed(failure) from None
        if len(exits) != len(operations):
            raise Inconclusive("an operation ends the shell that runs it. Have it only exit with its status.")
        calls: list[list[Placed]] = [[] for _ in operations]
        for one in placed(record) if record else ():
            index = bisect_right(exits, one.call.call.cut, key=lambda pair: pair[0])
            if index < len(calls):  # any later call is a server's, as it is shut down
                calls[index].append(one)
        watched = map(Watched, operations, calls)
        return [(one, status == 0) for one, (_, status) in zip(watched, exits, strict=True)], record

    def _why_it_failed(self, failure: CommandFailed) -> Inconclusive:
        if failure.command != "run":
            return failure
        what = "start failed, or " if self._cell.workload.start else ""
        return Inconclusive(
            f"{what}the shell cannot read an operation (status {failure.status}). Correct it.\n{failure.output}"
        )

    def _captured(self, lines: Sequence[str]) -> tuple[list[tuple[int, int]], Record | None]:
        """Gives the crash point and the status of each exit."""
        own = steps.with_run(self._cell, ["\n".join(lines) or ":"])
        plain = own.workload.model_copy(update={"check": None, "state": None})
        guest, base = self._ready(own.model_copy(update={"workload": plain, "schedules": ("quiet",)}))
        with tempfile.TemporaryDirectory() as scratch:
            folder = self._home.elsewhere(Path(scratch))
            quiet_run.run(guest, base, folder, None)
            points = (
                (cut, mark.key) for cut, mark in folder.trace(BASELINE_TRACE).marks() if mark.verb == "point"
            )
            exits = [(cut, int(found[1])) for cut, name in points if (found := _EXIT.fullmatch(name))]
            return exits, folder.record(BASELINE_TRACE)
