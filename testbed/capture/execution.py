"""Running the workload: `setup` to make the base disk, and `run` to make a trace."""

import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace

from testbed.capture.ack_pattern import PrintedAcks
from testbed.capture.life import FIRST_LIFE, Life, WholeLife
from testbed.capture.striking import Striking
from testbed.capture.supervision import Setting, Supervision
from testbed.check import after_crash
from testbed.disk.overlay import Overlay
from testbed.disk.recorder import Recorder
from testbed.errors import CommandFailed, Inconclusive
from testbed.faults.aim import Aim
from testbed.plan.cell import Cell
from testbed.store.cell_folder import BASELINE_TRACE, CellFolder
from testbed.trace.format import Note
from testbed.trace.marks import Mark
from testbed.trace.strike import Moment
from testbed.vm.agent.command import Command, Running, Stop
from testbed.vm.guest import STEP_SECONDS, Guest
from testbed.workload import remote
from testbed.workload.cell_guest import CellGuest

# With no `run_timeout`, a command is given up when it has long done nothing that the host can see.
_SILENT_SECONDS = 120
_MAX_SECONDS = 1800
_PATIENCE_FACTOR = 2  # for `run` under a fault, against the time for which that lasts

StopAt = Callable[[Mark], Stop | None]


class TimedOut(Inconclusive):
    """`setup` or `run` did not finish in time."""


def set_up(guest: CellGuest) -> Overlay:
    """Run `setup` on the plan's `data`, or on an empty filesystem. Returns the disk as it leaves it, unmounted."""
    machine, cell = guest.current, guest.cell
    disk = guest.launcher.starting_disk(machine)
    if not (cell.workload.setup or machine.stack.needs_setup):
        return disk
    machine.stack.insert(disk)
    mount_clean_disk(machine, cell)
    machine.stack.begin_setup()
    if cell.workload.setup:
        with remote.for_setup(cell) as peer:
            running = machine.start(guest.command(cell.workload.setup, peer))
            _wait(guest, running, "setup")
            running.end()
        _require_success(guest, running, "setup")
    machine.stack.end_setup()
    machine.stack.release()
    return disk


class Capture:
    """One execution of `run`, with its trace open."""

    def __init__(
        self,
        guest: CellGuest,
        recorder: Recorder,
        command: Command,
        stop_at: StopAt,
        supervision: Supervision | None,
        aim: Aim | None = None,
    ) -> None:
        self.recorder = recorder
        self.supervision = supervision
        self._guest = guest
        self._stop_at = stop_at
        self._held = False
        self._due_at_the_hold: Sequence[str] = ()
        pattern = guest.cell.workload.ack_pattern
        command = replace(supervision.wrap(command, aim) if supervision else command, on_mark=self._on_mark)
        self._printed = PrintedAcks(pattern) if pattern else None
        if self._printed:
            command = replace(command, terminal=True, on_stdout=self._on_stdout)
        self.running = guest.current.start(command)

    def proceed(self, seconds: float | None = None) -> None:
        """Wait until `run` has exited and settled, or makes the mark to stop at. The plan's limit comes first."""
        _wait(self._guest, self.running, "run", seconds)
        if self.running.status is not None and not self._on_stdout(b"\n"):
            self._settle()
        elif self._held:
            self._provoke(self._due_at_the_hold)

    def collect_calls(self) -> None:
        """After the trace has closed: wait for the calls that the guest has yet to send."""
        if self.supervision:
            self.running.collect_calls(STEP_SECONDS)

    def require_success(self) -> None:
        """Raise if `run` failed."""
        may_fail = bool(self.supervision and self.supervision.lets_run_fail)
        _require_success(self._guest, self.running, "run", may_fail)

    def end_and_sync(self) -> None:
        """In the place of a power cut."""
        self.running.end(hears_marks=True)
        _sync(self._guest, self.recorder)

    def _settle(self) -> None:
        self._provoke_at_the_end()
        seconds = self._guest.cell.crash.settle
        if seconds and self.running.status == 0 and not self.running.linger(seconds):
            self._provoke_at_the_end()

    def _provoke_at_the_end(self) -> None:
        if self.supervision:
            self._provoke(self.supervision.at_the_end())

    def _provoke(self, steps: Sequence[str]) -> None:
        self.running.provoke(steps)
        self.running.await_provoked(STEP_SECONDS)

    def _on_mark(self, mark: Mark) -> Stop | None:
        if self.recorder.last_cut is not None:
            return Stop.HOLD  # the crash has come
        # The mark comes first: a commit just before an ack would do the workload's syncing for it.
        place = self.recorder.mark(mark)
        stop = self._stop_at(mark)
        self._held |= stop == Stop.HOLD
        scheduled = self.supervision.at_mark(*place) if self.supervision else ()
        if self._held:
            self._due_at_the_hold = scheduled
        else:
            self.running.provoke(scheduled)
        return stop

    def _on_stdout(self, data: bytes) -> Stop | None:
        stops = [self._on_mark(mark) for mark in self._printed.feed(data)] if self._printed else []
        return next(filter(None, stops), None)


@dataclass
class _Recording:
    """See `life.Recording`."""

    guest: CellGuest
    recorder: Recorder
    peer: remote.Peer | None = None
    supervision: Supervision | None = None

    def note(self, note: Note) -> None:
        self.recorder.note(note)
        self.place_later_calls()

    def place_later_calls(self) -> None:
        if self.supervision:
            self.supervision.at_note()

    def run_after_a_crash(self, name: str, seconds: float) -> after_crash.Ran:
        command = self.guest.command(self.guest.cell.workload.after_a_crash[name], self.peer)
        command = self.supervision.wrap(command) if self.supervision else command
        return after_crash.run_one(self.guest.current, name, command, seconds)[0]

    def run_until_killed(self, command: Command, kill: Aim) -> bool:
        running = Capture(
            self.guest, self.recorder, command, lambda mark: None, self.supervision, kill
        ).running
        _wait(self.guest, running, "run")
        running.end(kill=True)
        return running.status == 128 + signal.SIGKILL

    def run_under_a_fault(self, command: Command, aim: Aim) -> Striking:
        capture = Capture(self.guest, self.recorder, command, lambda mark: None, self.supervision, aim)
        assert self.supervision and self.supervision.striking
        running, striking = capture.running, self.supervision.striking
        with suppress(TimedOut):  # a client may wait for ever, for a server that has stopped at the error
            capture.proceed(_PATIENCE_FACTOR * aim.seconds)
        self.note(Moment.ENDED.note(status=running.status))
        striking.end()
        running.end(hears_marks=True)
        _require_success(self.guest, running, "run", may_fail=True)
        return striking

    def sync(self, from_the_cache: bool = False) -> bool:
        works = _sync(self.guest, self.recorder, from_the_cache)
        self.place_later_calls()
        return works


def _sync(guest: CellGuest, recorder: Recorder, from_the_cache: bool = False) -> bool:
    if works := guest.current.stack.sync_after_errors():
        recorder.drain()
        recorder.note(Moment.SYNCED.note(from_the_cache=from_the_cache))
    return works


@contextmanager
def capturing(
    guest: CellGuest,
    base: Overlay,
    folder: CellFolder,
    trace: str,
    stop_at: StopAt = lambda mark: None,
    supervised: Setting | None = None,
    life: Life = FIRST_LIFE,
) -> Iterator[Capture]:
    """Mount the base and start `run`. The trace closes with this block at the latest."""
    with _recording(guest, base, folder, trace, supervised, life) as recording:
        command = replace(life.lead_up(recording), lists_outside=life.is_first and trace == BASELINE_TRACE)
        capture = Capture(guest, recording.recorder, command, stop_at, recording.supervision)
        try:
            yield capture
        finally:
            try:
                recording.recorder.stop()
            finally:
                capture.running.abandon()


def record(
    guest: CellGuest, base: Overlay, folder: CellFolder, supervised: Setting | None, life: WholeLife
) -> None:
    """Its trace becomes the folder's baseline."""
    with _recording(guest, base, folder, BASELINE_TRACE, supervised, life) as recording:
        life.live(recording)
    guest.current.stack.release()


@contextmanager
def _recording(
    guest: CellGuest, base: Overlay, folder: CellFolder, trace: str, supervised: Setting | None, life: Life
) -> Iterator[_Recording]:
    machine, cell = guest.current, guest.cell
    layout = replace(cell.layout, outage=supervised.outage) if supervised else cell.layout
    recorder = Recorder(base, cell.injected, layout)
    machine.stack.insert(recorder)
    mount_clean_disk(machine, cell, hold_timers=not cell.crash.settle)
    machine.stack.sync()  # mounting writes too, and that is not the workload's doing
    mounted = recorder.start(folder.trace_path(trace))
    recording = _Recording(guest, recorder)
    try:
        with life.begin(cell, recorder, recording.note) as recording.peer, ExitStack() as files:
            if supervised:
                recording.supervision = Supervision(
                    supervised, recorder, files.enter_context(folder.new_record(trace))
                )
                recording.place_later_calls()
            yield recording
            recorder.stop()  # first, so that the destination's closing stays out of the trace
    finally:
        recorder.stop()
    mounted.save(folder.base_path(trace))


def run_to_the_end(
    guest: CellGuest,
    base: Overlay,
    folder: CellFolder,
    trace: str,
    supervised: Setting | None,
    life: Life = FIRST_LIFE,
) -> Capture:
    """Capture a whole execution. Afterwards its recorder's `live` is the disk after a clean unmount."""
    with capturing(guest, base, folder, trace, supervised=supervised, life=life) as capture:
        capture.proceed()
        capture.recorder.stop()
        capture.running.end()
    capture.require_success()
    guest.current.stack.release()
    return capture


def mount_clean_disk(machine: Guest, cell: Cell, hold_timers: bool = False) -> None:
    if failure := machine.stack.mount(hold_timers=hold_timers):
        machine.stack.release()
        kinds = " or ".join(dict.fromkeys(filesystem.type for filesystem in cell.filesystems))
        raise Inconclusive(
            f"a new {kinds} filesystem does not mount on kernel {machine.kernel}. "
            f"Check its options.\n{failure}"
        )


def _wait(guest: CellGuest, running: Running, name: str, seconds: float | None = None) -> None:
    limit = guest.cell.workload.run_timeout or seconds
    if not running.wait(limit or _MAX_SECONDS, None if limit else _SILENT_SECONDS):
        how = f"in {limit:g} s" if limit else f"in {_MAX_SECONDS} s, or was silent for {_SILENT_SECONDS} s"
        guest.log(name, running.output)
        raise TimedOut(
            f"{name} did not finish {how}. If it is only slow, raise [workload] run_timeout.\n{running.output}"
        )


def _require_success(guest: CellGuest, running: Running, name: str, may_fail: bool = False) -> None:
    guest.log(name, running.output)
    guest.current.check_health()
    if running.out_of_memory:
        raise Inconclusive(
            f"the guest ran out of memory during {name}. Raise [guest] memory.\n{running.output}"
        )
    if running.status and not may_fail:
        raise CommandFailed(name, running.status, running.output)
    if running.refused_mark:
        raise Inconclusive(f"{name} made a bad mark, {running.refused_mark}.\n{running.output}")
