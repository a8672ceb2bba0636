"""Capturing a directed execution: the recorded calls are made again, and between them the kernel acts as it is told."""

from collections import deque
from collections.abc import Iterable
from dataclasses import replace
from typing import Literal

from testbed.base.limits import MiB
from testbed.capture.execution import mount_clean_disk
from testbed.disk.overlay import Overlay
from testbed.disk.recorder import Recorder
from testbed.errors import Inconclusive
from testbed.store.cell_folder import CellFolder
from testbed.syscalls import replay
from testbed.syscalls.directions import Directions
from testbed.syscalls.effects import Effect
from testbed.syscalls.model import CallModel
from testbed.syscalls.patch import Step
from testbed.syscalls.record import Action, Call, File, Record, RecordedCall, Return
from testbed.trace.format import Trace
from testbed.vm.guest import Guest
from testbed.workload.cell_guest import CellGuest

# These only change the page cache, so several can go to the guest at once.
_SILENT_VERBS = {"find", "create", "create_unnamed", "link", "chown", "chmod", "utime", "write", "store"}
_BATCH_BYTES, _BATCH_STEPS = MiB, 500
_LEAST_PAUSE_SECONDS, _LONGEST_SLEEP_SECONDS = 0.5, 20


class NotReplayed(Inconclusive):
    """A call that had worked for the program has failed."""


def capture(
    guest: CellGuest,
    base: Overlay,
    model: tuple[CallModel, Trace],
    directions: Directions,
    folder: CellFolder,
    trace: str,
) -> int:
    """`model` has the calls, and the trace in which they have their places among the marks.

    Returns the crash point of the new trace that is to leave the tree.
    """
    machine, cell = guest.current, guest.cell
    recorder = Recorder(base, cell.injected, replace(cell.layout, outage=model[1].layout.outage))
    machine.stack.insert(recorder)
    mount_clean_disk(machine, cell, hold_timers=not cell.crash.settle)
    machine.stack.sync()
    mounted = recorder.start(folder.trace_path(trace))
    steps = replay.Steps(model[0], [n for n, one in enumerate(cell.filesystems) if one.traits.shares_blocks])
    keeps_pauses = bool(cell.crash.settle) or any(one.has_own_timer for one in cell.filesystems)
    directed = _Directed(machine, recorder, model, steps, directions, keeps_pauses)
    try:
        directed.run()
        recorder.stop()
        machine.files.replay([(0, Step(("end",)))])
    except BaseException:
        recorder.stop()
        guest.discard()
        raise
    machine.stack.release()
    mounted.save(folder.base_path(trace))
    with folder.new_record(trace) as file:
        file.writelines(directed.record.encoded())
    return directed.crash_point


class _Directed:
    """Its `record` is the workload's own, with the places and inodes of the new execution."""

    def __init__(
        self,
        machine: Guest,
        recorder: Recorder,
        model: tuple[CallModel, Trace],
        steps: replay.Steps,
        directions: Directions,
        keeps_pauses: bool,
    ) -> None:
        self._machine = machine
        self._recorder = recorder
        self._calls, self._trace = model
        self._steps = steps
        self._directions = directions
        self._keeps_pauses = keeps_pauses  # since the kernel's timers are running
        old = self._calls.record
        self.record = Record(stacks=old.stacks, code=old.code, scripts=old.scripts)
        self.crash_point = -1
        self._batch: list[tuple[int, Step]] = []
        self._batch_bytes = self._time_ns = self._events_done = 0
        self._unfinished: deque[RecordedCall] = deque()  # syncs that had not returned at the crash
        self._new_inodes: list[int] = []
        self._placed: list[tuple[RecordedCall, Call | Return, int]] = []

    def run(self) -> None:
        self._take(self._steps.first())
        for one in self._calls.record.calls.values():
            if one.call.cut > len(self._trace.events):  # it came after the trace had closed
                break
            self._catch_up(one.call.cut)
            self._call(one)
        self._catch_up(len(self._trace.events))
        self._send()
        self._write_the_record()

    def _catch_up(self, cut: int) -> None:
        """With the marks and notes, and with the crash."""
        if self.crash_point < 0 and cut >= self._directions.cut:
            self._copy_events(self._directions.cut)
            self._write_the_powered()
            self.crash_point = self._recorder.cut
            while self._unfinished:
                self._finish(self._unfinished.popleft())
        self._copy_events(cut)

    def _write_the_powered(self) -> None:
        """All steps so far have then been taken, and are on the volumes that keep their power."""
        self._take(Step(("write_all", volume)) for volume in self._recorder.layout.outage.powered)
        self._send()

    def _copy_events(self, cut: int) -> None:
        for event in self._trace.events[self._events_done : cut]:
            if event.mark or event.note:
                self._write_the_powered()
            if event.mark:
                self._recorder.mark(event.mark)
            elif event.note:
                self._recorder.note(event.note)
        self._events_done = max(self._events_done, cut)

    def _call(self, one: RecordedCall) -> None:
        self._pause_until(one.call.time_ns)
        directions, effects = self._directions, self._steps.effects.get(one, [])
        first, rest = self._steps.change(one, directions.splits.get(effects[0]) if effects else None)
        self._placed.append((one, one.call, self._recorder.cut))
        self._take(first)
        if rest or one.call.syncs:  # a commit must come before a write's own sync
            self._direct(one, effects, "within")
            self._take(rest)
        if one.call.syncs and self.crash_point < 0 and not directions.has_returned(one):
            self._unfinished.append(one)
        else:
            self._finish(one)
        if not rest and not one.call.syncs:
            self._direct(one, effects, "after")
        if not self._unfinished:
            self._take(self._steps.after(one))

    def _finish(self, one: RecordedCall) -> None:
        self._take(self._steps.sync(one))
        self._place_the_return(one)

    def _place_the_return(self, one: RecordedCall) -> None:
        if one.returned:
            self._placed.append((one, one.returned, self._recorder.cut))

    def _direct(self, one: RecordedCall, effects: list[Effect], moment: Literal["within", "after"]) -> None:
        directions = self._directions
        for effect in effects:
            if pages := directions.write_backs.get(effect):
                path = effect.path if effect.node in directions.read else None
                self._note(Action("action", ["writeback"], moment, 0, one.call.id, path))
                self._take(replay.write_back(effect.node, first, last + 1 - first) for first, last in pages)
        if due := [volume for volume, effect in directions.commits.items() if effect in effects]:
            self._note(Action("action", ["commit"], moment, 0, one.call.id))
            self._take(Step(("commit", volume)) for volume in due)

    def _note(self, action: Action) -> None:
        self._send()
        self.record.actions.append(
            replace(action, cut=self._recorder.cut, withheld=self._directions.withheld)
        )

    def _pause_until(self, time_ns: int) -> None:
        seconds = (time_ns - self._time_ns) / 1e9 if self._time_ns and self._keeps_pauses else 0
        while seconds > _LEAST_PAUSE_SECONDS:
            self._take([Step(("sleep", min(seconds, _LONGEST_SLEEP_SECONDS)))])
            seconds -= _LONGEST_SLEEP_SECONDS
        self._time_ns = time_ns or self._time_ns

    def _take(self, steps: Iterable[Step]) -> None:
        for step in steps:
            self._batch.append((self._time_ns, step))
            self._batch_bytes += len(step.data)
            is_full = self._batch_bytes > _BATCH_BYTES or len(self._batch) > _BATCH_STEPS
            if is_full or step.words[0] not in _SILENT_VERBS or (step.words[0] == "write" and step.words[-1]):
                self._send()

    def _send(self) -> None:
        batch, self._batch, self._batch_bytes = self._batch, [], 0
        outcome = self._machine.files.replay(batch) if batch else []
        if isinstance(outcome, str):
            raise NotReplayed(f"the calls of run cannot be made again ({outcome})")
        self._new_inodes += outcome

    def _write_the_record(self) -> None:
        base, inodes = self._calls.base, dict[int, int]()
        created = dict(zip(self._steps.created, self._new_inodes, strict=True))

        def renumbered(file: File | None) -> File | None:
            return file and replace(file, inode=inodes.get(file.inode, file.inode))

        for one, event, cut in self._placed:
            if isinstance(event, Call):
                self.record.add(replace(event, cut=cut, files=list(map(renumbered, event.files))), b"")
                continue
            for node in self._steps.made_by(one):
                inodes[base.nodes[node].inode] = created[node]
            self.record.add(replace(event, cut=cut, file=renumbered(event.file)), one.data)
