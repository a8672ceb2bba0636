"""All the evidence about one violation, and the questions that more than one cause asks of it."""

import posixpath
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import unquote_to_bytes

from testbed.base import text
from testbed.disk.crash_states import BlockCrashModel, CrashState
from testbed.disk.overlay import Overlay
from testbed.explain.alignment import Alignment
from testbed.explain.disk_inspector import Held, Looks, Unknown, folders_above
from testbed.judge.history import History, Record
from testbed.plan.cell import Cell
from testbed.results import Violation
from testbed.syscalls.changes import Change, Changes, Entry


@dataclass(frozen=True)
class Traced:
    changes: Changes
    alignment: Alignment
    final: Overlay | None


@dataclass
class Case:
    cell: Cell
    violation: Violation
    model: BlockCrashModel
    history: History
    looks: Looks
    held: dict[int, Held]  # what the dropped sectors held
    traced: Traced | str  # or why there are no calls

    @property
    def cut(self) -> int:
        return self.violation.cut

    @property
    def state(self) -> CrashState:
        assert self.violation.state
        return CrashState(self.violation.state.upto, self.violation.state.changes)

    @property
    def changes(self) -> Changes:
        return self._traced.changes

    @property
    def alignment(self) -> Alignment:
        return self._traced.alignment

    @property
    def crashed(self) -> dict[str, Entry]:
        """The files that the crash left."""
        return self.looks.listing(self.state)

    @cached_property
    def record(self) -> Record | None:
        """The last record of the violation's key that was acknowledged by the cut."""
        records = self.history.by_key.get(self.violation.key or "", [])
        return max((r for r in records if r.alive[0] <= self.cut), key=lambda r: r.alive[0], default=None)

    @cached_property
    def dropped_data(self) -> dict[int, str]:
        """The dropped sectors that held one file's data, and that file."""
        return {sector: held.path for sector, held in self.held.items() if held.path}

    def ack_before(self, cut: int) -> int:
        """The cut of the last ack before this one; 0 if there was none."""
        return max((at for at, mark in self.history.marks if mark.verb == "ack" and at < cut), default=0)

    def before(self, cut: int) -> int:
        return _known(self.alignment.before(cut))

    def through(self, cut: int) -> int:
        return _known(self.alignment.through(cut))

    def near(self, cut: int) -> int:
        return _known(self.alignment.near(cut))

    def named_by_the_key(self, changes: list[Change], calls: int) -> list[Change]:
        """Where the key is a path that the program changed: the changes to it, and to the way that leads to it."""
        key = self.violation.key or ""
        paths = {key, text.decode(unquote_to_bytes(key))}
        own = [c for c in changes if paths & {c.path, c.old_path, c.file.name(calls)}]
        folders = {folder for path in paths for folder in folders_above(path)}
        above = [c for c in changes if c.is_name and folders & {c.path, c.old_path}]
        return own + above

    def read_by_recover(self, changes: list[Change], calls: int, any_will_do: bool = False) -> list[Change]:
        """Those that `recover` can notice. It is watched on the crash state, and then with no crash."""
        assert self.violation.state
        for where in (self.state, self._traced.final):
            if where and not (any if any_will_do else all)(
                self._is_asked_for(change, calls) for change in changes
            ):
                self.looks.watch_recover(where, self.violation.state.scenario)
        return [c for c in changes if self._is_asked_for(c, calls) or self._is_only_listed(c)]

    def _is_asked_for(self, change: Change, calls: int) -> bool:
        names = {change.path, change.old_path, change.file.name(calls)}
        lookups = self.looks.lookups
        return any(name in lookups.paths or name in lookups.above for name in names)

    def _is_only_listed(self, change: Change) -> bool:
        """A name can count by itself. And `recover` had no chance to open a file that neither disk has."""
        listed = (posixpath.dirname(change.path) or ".") in self.looks.lookups.listed
        return listed and (change.is_name or change.file.names[-1][1] is None or not self._traced.final)

    @property
    def _traced(self) -> Traced:
        if isinstance(self.traced, str):
            raise Unknown(self.traced)
        return self.traced


def _known(calls: int | None) -> int:
    if calls is None:
        raise Unknown("a second execution, under the tracer, did not get to the same mark")
    return calls
