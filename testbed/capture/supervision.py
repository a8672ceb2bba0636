"""The host's end of the supervisor: it follows the calls of one execution, and carries out a schedule between them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from random import Random
from typing import IO, Literal

from testbed.base import limits
from testbed.capture.activity import FILE_SYNCS, Activity, Shares
from testbed.capture.added_syncs import AddedSyncs, Adding, way_to_the_file
from testbed.capture.call_recorder import CallRecorder
from testbed.capture.holding import Holding, HoldLog, Holds
from testbed.capture.schedules import Method, Provocation, Schedule
from testbed.capture.striking import Striking
from testbed.disk.recorder import Recorder
from testbed.errors import SupervisorFailed
from testbed.faults.aim import Aim
from testbed.syscalls.holds import Hold
from testbed.syscalls.record import Action, Call, Return, Turn
from testbed.trace.layout import Outage
from testbed.vm.agent.command import Command, Resumption, Supervisor


@dataclass(frozen=True)
class Setting:
    """How one execution is to be supervised."""

    program: bytes
    method: Method
    schedule: Schedule
    holding: Holding = field(default_factory=Holding)
    shares: Shares = field(default_factory=Shares)
    seed: int = 0
    records_the_end: bool = False  # also what a server does as it is shut down, after the trace has closed
    steps_stores: bool = False  # each store to a mapped file is recorded by itself
    withheld: str = ""  # the file that the step `piecewise` leaves alone
    watched_inode: int = 0  # the reads of this file are recorded too
    adding: Adding | None = None
    most_calls: int = limits.CALLS
    outage: Outage = field(default_factory=Outage)


class Supervision:
    """Follows one execution. `file` gets its record."""

    def __init__(self, setting: Setting, recorder: Recorder, file: IO[bytes]) -> None:
        self.activity = Activity(has_unseen_changes=setting.schedule.waits_for_syncs)
        self.holds = HoldLog()
        self.striking: Striking | None = None  # of the last command, if that has an aim
        self._setting = setting
        self._recorder = recorder
        self._added = AddedSyncs(setting.adding)
        self._calls = CallRecorder(recorder, file, setting.most_calls, self._added.so_far)
        self._random = Random(f"schedule {setting.seed}")
        self._running: dict[int, Call] = {}
        self._resumption = Resumption()

    @property
    def lets_run_fail(self) -> bool:
        """An error is a right answer to a timeout. With these kinds of hold, later sites get another execution."""
        return self._setting.holding.holds in (Holds.PATIENTLY, Holds.CHANGES) and bool(self.holds.held)

    def wrap(self, command: Command, aim: Aim | None = None) -> Command:
        """Each command gets a supervisor of its own. Their calls go into one record."""
        self._calls.begin_command()
        self._running.clear()
        self.striking = Striking(aim, self._recorder) if aim else None
        setting = self._setting
        pauses = bool(setting.schedule.steps or setting.adding or setting.outage.powered)
        numbers = pauses, setting.records_the_end, setting.steps_stores, setting.watched_inode
        words = [str(int(number)) for number in (*numbers, *(aim or Aim()).numbers)]
        options = [setting.method, *words, *setting.holding.options]
        supervisor = Supervisor(
            setting.program,
            options,
            self._on_pause,
            self._on_synced,
            setting.schedule.waits_for_syncs,
            setting.withheld,
            setting.outage.powered,
        )
        return replace(command, supervisor=supervisor, on_calls=self._on_record)

    def at_mark(self, cut: int, disk_requests: int) -> Sequence[Provocation]:
        """A mark has been put in the trace. Returns what the kernel is to do before it is answered."""
        self._calls.at_mark(cut, disk_requests)
        self.holds.on_mark()
        self.activity.on_event()
        return self._act("mark") if self.activity.has_unseen_changes else ()

    def at_note(self) -> None:
        """The trace has got a note, such as of a request at the destination."""
        self._calls.at_mark(self._recorder.cut, self._recorder.disk_requests)
        self.holds.on_mark()

    def at_the_end(self) -> Sequence[Provocation]:
        self.holds.at_the_end()
        self.activity.on_event()
        steps = self._act("end") if self.activity.has_unseen_changes else ()
        if last := self._setting.schedule.last_steps:
            self._calls.store(Action("action", list(last), "end", self._recorder.cut))
        return [*steps, *last]

    def _on_record(self, piece: bytes) -> None:
        for event in self._calls.feed(piece):
            if isinstance(event, Call):
                self._on_call(event)
            elif isinstance(event, Return):
                self._on_return(event)
            elif isinstance(event, Hold):
                self.holds.on_hold(event)
            elif isinstance(event, Turn):
                self._resumption = Resumption(syncs=self._added.begin(event, self._recorder.cut))
                self.activity.syncs += len(self._resumption.syncs)
                self.activity.others_may_run |= event.others_may_run

    def _on_call(self, call: Call) -> None:
        if self.striking and self.striking.on_call(call):
            self.at_note()
        sees_result = self._setting.method == "ptrace"
        if not sees_result:
            self.activity.note_site(call)
        if sees_result or call.is_noticed_later:
            self._running[call.id] = call
        if call.is_noticed_later:  # the workload has long gone on, so the kernel cannot act on it
            return
        if self.activity.has_unseen_changes and (_may_sync(call) or not sees_result):
            is_named = self._setting.schedule.waits_for_syncs and call.name in FILE_SYNCS
            self._resumption = Resumption(
                self._act("before", call), way_to_the_file(call) if is_named else None
            )
        self.activity.on_call(call, sees_result)
        self.holds.on_call(call)

    def _on_return(self, returned: Return) -> None:
        if not (call := self._running.pop(returned.id, None)):
            raise SupervisorFailed("the supervisor lost a call")
        if self.striking:
            self.striking.on_return(call, returned.result)
        if returned.result >= 0:
            self.activity.note_site(call)
            self.activity.note_volume(call, returned)
        if call.is_noticed_later:
            return
        self.activity.on_return(call, returned.result)
        if returned.result >= 0 and call.effect not in ("none", "unseen"):
            steps = self._act("after", call)
            self._resumption = Resumption(steps, way_to_the_file(call), self._added.follow(call))

    def _on_synced(self, result: int) -> None:
        events = self._added.finish(result, self._recorder.cut)
        for event in events if self._recorder.last_cut is None else ():
            self._calls.store(event)

    def _on_pause(self) -> Resumption:
        resumption = self._resumption
        self._resumption = Resumption()
        return resumption

    def _act(
        self, moment: Literal["after", "before", "mark", "end"], call: Call | None = None
    ) -> list[Provocation]:
        """This is a moment at which a schedule acts. Returns what this one does, and notes that in the record."""
        is_repeat = self.activity.count_moment(self._recorder.cut, call)
        share = self._setting.shares.of_repeats if is_repeat else self._setting.shares.of_others
        steps = list(self._setting.schedule.steps)
        if call and moment == "after" and call.effect == "metadata":
            steps = [step for step in steps if step != "writeback"]
        if self._setting.schedule.waits_for_syncs and call and (moment == "after" or not _may_sync(call)):
            return []
        if not steps or (moment != "end" and self._random.random() >= share):
            return []
        self._calls.store(Action("action", steps, moment, self._recorder.cut, call.id if call else None))
        return steps


def _may_sync(call: Call) -> bool:
    return call.syncs or call.name == "io_uring_enter"
