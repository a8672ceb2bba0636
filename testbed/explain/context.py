"""All that is known about one violation, and the questions that more than one rule asks of it."""

import posixpath
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import unquote_to_bytes

from testbed.base import text
from testbed.disk.crash_states import BlockCrashModel, CrashState
from testbed.disk.overlay import Overlay
from testbed.explain.alignment import Alignment
from testbed.explain.disk_inspector import DiskInspector, Held, Unknown, folders_above
from testbed.explain.explanation import Explanation
from testbed.judge.history import History, Record
from testbed.judge.traits import MethodTraits
from testbed.plan.cell import Cell
from testbed.results import Durability, Witness
from testbed.syscalls.changes import Change, Changes, Entry
from testbed.workload.recovery import state_of

_UNSAFE_AT_ACK = ("unwritten", "unsynced", "unflushed")


@dataclass(frozen=True)
class Traced:
    """What the workload did to its files: as the supervisor recorded it, or else in a second execution."""

    changes: Changes
    alignment: Alignment
    final: Overlay | None  # the disk after a second execution, with no crash


@dataclass
class ViolationContext:
    """What a rule is given. A question that it cannot answer raises `Unknown`."""

    cell: Cell
    method: MethodTraits
    explanation: Explanation
    model: BlockCrashModel
    history: History
    classes: Mapping[tuple[str, str | None], Durability]  # of the records, by key and value
    inspector: DiskInspector
    held: dict[int, Held]  # what the dropped sectors held
    traced: Traced | Unknown  # or why there are no calls

    @property
    def cut(self) -> int:
        return self.explanation.cut

    @property
    def kind(self) -> str:
        return self.explanation.violation.kind

    @property
    def key(self) -> str:
        return self.explanation.violation.key or ""

    @property
    def witness(self) -> Witness:
        assert self.explanation.witness
        return self.explanation.witness

    @property
    def state(self) -> CrashState:
        return state_of(self.witness)

    @property
    def changes(self) -> Changes:
        return self._traced.changes

    @property
    def alignment(self) -> Alignment:
        return self._traced.alignment

    @property
    def crashed(self) -> dict[str, Entry]:
        """The files that the crash left."""
        return self.inspector.listing(self.state)

    @cached_property
    def record(self) -> Record | None:
        """The last record of the violation's key that was acknowledged by the crash point."""
        records = self.history.by_key.get(self.key, [])
        return max((r for r in records if r.alive[0] <= self.cut), key=lambda r: r.alive[0], default=None)

    @property
    def was_unsafe_at_ack(self) -> bool:
        """Whether the record is lost because it never was safe, so that later work is not to blame."""
        record = self.record
        if self.kind not in ("lost", "hole") or not record or not record.ack:
            return False
        return record.ack == self.cut or self.classes.get((record.key, record.value)) in _UNSAFE_AT_ACK

    @property
    def syncs_reach_the_disk(self) -> bool:
        """False if the filesystem sends no flushes, or the disk ignores them."""
        return not self.cell.filesystem.no_barrier_option and not self.cell.disk.ignore_flushes

    @cached_property
    def dropped_data(self) -> dict[int, str]:
        """The dropped sectors that held one file's data, and that file."""
        return {sector: held.path for sector, held in self.held.items() if held.path}

    def ack_before(self, cut: int) -> int:
        """The crash point of the last ack before this one; 0 if there was none."""
        return max((at for at, mark in self.history.marks if mark.verb == "ack" and at < cut), default=0)

    def before(self, cut: int) -> int:
        """How many calls had surely returned at this crash point."""
        return _known(self.alignment.before(cut))

    def through(self, cut: int) -> int:
        """How many calls may have begun."""
        return _known(self.alignment.through(cut))

    def near(self, cut: int) -> int:
        """How many calls had begun, as exactly as that is known."""
        return _known(self.alignment.near(cut))

    def begun(self, cut: int) -> int:
        """The fewest calls that surely include all that had begun."""
        return _known(self.alignment.begun(cut))

    def named_by_the_key(self, changes: list[Change], calls: int) -> list[Change]:
        """Where the key is a path that the program changed: the changes to it, and to the way that leads to it."""
        paths = {self.key, text.decode(unquote_to_bytes(self.key))}
        own = [c for c in changes if paths & {c.path, c.old_path, c.file.name(calls)}]
        folders = {folder for path in paths for folder in folders_above(path)}
        above = [c for c in changes if c.is_name and folders & {c.path, c.old_path}]
        return own + above

    def read_by_recover(self, changes: list[Change], calls: int, any_will_do: bool = False) -> list[Change]:
        """Those that `recover` can notice. It is watched on the crash state, and then with no crash."""
        for where in (self.state, self._traced.final):
            if where and not (any if any_will_do else all)(
                self._is_asked_for(change, calls) for change in changes
            ):
                self.inspector.watch_recover(where, self.witness.scenario)
        return [c for c in changes if self._is_asked_for(c, calls) or self._is_only_listed(c)]

    def _is_asked_for(self, change: Change, calls: int) -> bool:
        names = {change.path, change.old_path, change.file.name(calls)}
        lookups = self.inspector.lookups
        return any(name in lookups.paths or name in lookups.above for name in names)

    def _is_only_listed(self, change: Change) -> bool:
        """A name can count by itself. And `recover` had no chance to open a file that neither disk has."""
        listed = (posixpath.dirname(change.path) or ".") in self.inspector.lookups.listed
        return listed and (change.is_name or change.file.names[-1][1] is None or not self._traced.final)

    @property
    def _traced(self) -> Traced:
        if isinstance(self.traced, Unknown):
            raise self.traced
        return self.traced


def _known(calls: int | None) -> int:
    if calls is None:
        raise Unknown("a second execution, under the tracer, did not get to the same mark")
    return calls
