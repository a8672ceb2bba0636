"""Running the workload: `setup` to make the base, and `run` to make a trace."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from testbed.disk.crash_states import BlockCrashModel
from testbed.disk.overlay import Overlay
from testbed.disk.recorder import Faults, Recorder
from testbed.errors import Inconclusive
from testbed.plan.cell import Cell
from testbed.trace.format import Trace
from testbed.trace.marks import Mark
from testbed.vm.agent.command import Running, Stop
from testbed.vm.guest import Guest
from testbed.workload import remote, writeback
from testbed.workload.ack_pattern import PrintedAcks
from testbed.workload.recovery import Checker

# With no `run_timeout`, a command is given up when it has long done nothing that the host can see.
_SILENT_SECONDS = 120
_LONGEST_SECONDS = 1800

StopAt = Callable[[Mark], Stop | None]


def trace_path(folder: Path, name: str) -> Path:
    return folder / f"{name}.trace"


def base_path(folder: Path, name: str) -> Path:
    return folder / f"{name}.disk"


def load_model(folder: Path, name: str) -> BlockCrashModel:
    return BlockCrashModel(Trace(trace_path(folder, name)), Overlay.load(base_path(folder, name)))


def faults_of(cell: Cell, errors: bool) -> Faults:
    """Without `errors`, as for the control and for recoveries, no request fails."""
    faults = Faults(ignore_flushes=cell.disk.ignore_flushes)
    if not errors:
        return faults
    return replace(faults, fail_write=cell.crash.fail_write, fail_flush=cell.crash.fail_flush)


def set_up(checker: Checker) -> Overlay:
    """The disk as `setup` leaves it, unmounted."""
    guest, cell = checker.guest, checker.cell
    disk = checker.launcher.formatted(guest)
    if cell.workload.setup:
        guest.insert(disk)
        _mount(guest, cell)
        with remote.for_setup(cell) as peer:
            running = guest.start(checker.command(cell.workload.setup, peer))
            _wait(checker, running, "setup")
            running.end()
        _require_success(checker, running, "setup")
        guest.release()
    return disk


def _mount(guest: Guest, cell: Cell) -> None:
    if failure := guest.mount(cell.filesystem):
        raise Inconclusive(
            f"a new {cell.filesystem.type} filesystem does not mount on kernel {guest.kernel}. "
            f"Check its options.\n{failure}"
        )


def _wait(checker: Checker, running: Running, name: str) -> None:
    limit = checker.cell.workload.run_timeout
    if not running.wait(limit or _LONGEST_SECONDS, None if limit else _SILENT_SECONDS):
        how = (
            f"in {limit:g} s" if limit else f"in {_LONGEST_SECONDS} s, or was silent for {_SILENT_SECONDS} s"
        )
        checker.log(name, running.output)
        raise Inconclusive(
            f"{name} did not finish {how}. If it is only slow, raise [workload] run_timeout.\n{running.output}"
        )


def _require_success(checker: Checker, running: Running, name: str, may_fail: bool = False) -> None:
    checker.log(name, running.output)
    checker.guest.check_health()
    if running.out_of_memory:
        raise Inconclusive(
            f"the guest ran out of memory during {name}. Raise [guest] memory.\n{running.output}"
        )
    if running.status and not may_fail:
        raise Inconclusive(f"{name} exited with status {running.status}.\n{running.output}")
    if running.refused_mark:
        raise Inconclusive(f"{name} made a bad mark, {running.refused_mark}.\n{running.output}")


class Capture:
    """One execution of `run`, with its trace open."""

    def __init__(
        self, checker: Checker, recorder: Recorder, peer: remote.Peer | None, stop_at: StopAt
    ) -> None:
        self._checker, self.recorder, self._stop_at = checker, recorder, stop_at
        workload, self._crash, self._held = checker.cell.workload, checker.cell.crash, False
        command = replace(checker.command(str(workload.run), peer), on_mark=self._on_mark)
        self._printed = PrintedAcks(workload.ack_pattern) if workload.ack_pattern else None
        if self._printed:
            command = replace(command, terminal=True, on_stdout=self._on_stdout)
        self.running = checker.guest.start(command)

    def proceed(self) -> None:
        """Until `run` exits and settles, or makes the mark to stop at."""
        _wait(self._checker, self.running, "run")
        if self.running.status is not None and not self._on_stdout(b"\n"):
            self._settle()
        elif self._held:
            writeback.and_wait(self.running, self._crash.provoke)

    def verify(self) -> None:
        """To stop with an error is one of the right answers to an injected EIO."""
        _require_success(self._checker, self.running, "run", may_fail=self.recorder.injected)

    def _settle(self) -> None:
        writeback.at_the_end(self.running, self._crash.provoke)
        settles = self._crash.settle and (self.running.status == 0 or self.recorder.injected)
        if settles and not self.running.linger(self._crash.settle):
            writeback.at_the_end(self.running, self._crash.provoke)

    def _on_mark(self, mark: Mark) -> Stop | None:
        # The mark comes first: a commit just before an ack would do the workload's syncing for it.
        self.recorder.mark(mark)
        stop = self._stop_at(mark)
        self._held |= stop == Stop.HOLD
        if not self._held:
            self.running.provoke(self._crash.provoke)
        return stop

    def _on_stdout(self, data: bytes) -> Stop | None:
        stops = [self._on_mark(mark) for mark in self._printed.feed(data)] if self._printed else []
        return next(filter(None, stops), None)


@contextmanager
def capturing(
    checker: Checker,
    base: Overlay,
    folder: Path,
    name: str,
    stop_at: StopAt = lambda mark: None,
    errors: bool = True,
) -> Iterator[Capture]:
    """Mount the base and start `run`. The trace closes with this block at the latest."""
    guest, recorder = checker.guest, Recorder(base, faults_of(checker.cell, errors))
    guest.insert(recorder)
    _mount(guest, checker.cell)
    guest.sync()  # mounting writes too, and that is not the workload's doing
    mounted = recorder.start(trace_path(folder, name))
    try:
        with remote.fresh(checker.cell, recorder.note) as peer:
            capture = Capture(checker, recorder, peer, stop_at)
            try:
                yield capture
            finally:
                try:
                    recorder.stop()  # first, so that the destination's farewells stay out of the trace
                finally:
                    capture.running.abandon()
    finally:
        recorder.stop()
    mounted.save(base_path(folder, name))


def run_to_the_end(checker: Checker, base: Overlay, folder: Path, name: str) -> tuple[Overlay, str]:
    """Capture a whole execution. Returns the disk after a clean unmount, and the end of what `run` printed."""
    with capturing(checker, base, folder, name, errors=False) as capture:
        capture.proceed()
        capture.recorder.stop()
        capture.running.end()
    capture.verify()
    checker.guest.release()
    return capture.recorder.live, capture.running.output


def run_into_the_error(checker: Checker, base: Overlay, folder: Path, name: str) -> Capture:
    """Capture a whole execution in which the plan's write or flush fails."""
    with capturing(checker, base, folder, name) as capture:
        capture.proceed()
        capture.recorder.stop()
        capture.running.end(kill=True)
    capture.verify()
    checker.discard_guest()  # a filesystem that has failed may not unmount
    return capture
