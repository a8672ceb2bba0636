"""Running the workload's commands again, under strace.

The execution that is judged is never traced: a tracer changes timing, and breaks some programs. A cell with a
violation runs a second time, and the marks of the two executions are matched.
"""

import math
import re
import shlex
import tempfile
import time
from dataclasses import dataclass, field, replace
from pathlib import Path

from testbed.base import bundled, limits, text
from testbed.crash.session import CONTROL_TRACE, Study
from testbed.disk.overlay import Overlay
from testbed.errors import Inconclusive
from testbed.explain import symbols
from testbed.syscalls import strace
from testbed.syscalls.changes import Entry
from testbed.syscalls.strace import Syscall
from testbed.trace.format import Trace
from testbed.trace.marks import Mark
from testbed.vm.agent.command import CALLS_PIPE, Command, Stop
from testbed.vm.guest import Guest
from testbed.workload import capture
from testbed.workload.recovery import Checker
from testbed.workload.remote import Peer

_MAX_BYTES = 8 * limits.MiB

_SHORTEST_SECONDS, _LONGEST_SECONDS, _SLOWDOWN = 60, 600, 10
_MARKS_PAST_THE_LAST_NEEDED = 50
_HOOK = "testbed_source_lines"
_END_OF_LISTING = b"\0\0"
_ENTRY = re.compile(rb"([!-~]) (\d{1,20}) (\d{1,20}) (.*)", re.DOTALL)
# Type, inode, size and path of everything in /data.
LISTING = rf"{{ printf 'd 0 0 .\0'; find . -mindepth 1 -printf '%y %i %s %P\0'; printf '\0'; }} >{CALLS_PIPE}"
# Listing sets access times. The writes that follow from that would shift the count of the one that is to fail.
_UNSEEN_LISTING = (
    f"unshare -m --propagation unchanged sh -c {shlex.quote('mount -o remount,bind,ro /data; ' + LISTING)}"
)


@dataclass
class Output:
    """All that a command wrote to the pipe: a listing, then the tracer's lines."""

    data: bytearray = field(default_factory=bytearray)
    time: float = 0  # the guest's, when it last sent any

    def add(self, data: bytes, now: float) -> Stop | None:
        self.data += data
        self.time = now if math.isfinite(now) else self.time
        return Stop.ANSWER if len(self.data) > _MAX_BYTES else None

    def listing(self) -> dict[str, Entry]:
        listed, found, _ = self.data.partition(_END_OF_LISTING)
        if not found:
            raise Inconclusive("the files on the disk could not be listed.")
        entries = filter(None, map(_ENTRY.fullmatch, bytes(listed).split(b"\0")))
        return {text.decode(e[4]): Entry(e[1].decode(), int(e[2]), int(e[3])) for e in entries}

    def calls(self) -> list[Syscall]:
        return strace.parse(bytes(self.data), self.data.find(_END_OF_LISTING) + len(_END_OF_LISTING))


@dataclass(frozen=True)
class Retrace:
    """The second execution."""

    trace: Trace
    before: dict[str, Entry]  # the tree on which it started
    calls: list[Syscall]
    positions: list[int]  # for each of the trace's marks, how much of the output had come
    clock: float  # the guest's time at the start of the trace
    whole: bool  # it ran to its end
    final: Overlay | None = None  # the disk after a clean unmount


def under_strace(line: str, names: str, *options: str, listing: str = LISTING) -> str:
    """With -D the command stays the shell's own process, so a daemon that it leaves does not hold up its exit."""
    words = ["strace", "-DD", "-f", "--seccomp-bpf", "-qq", "-y", "-ttt", "-T", "-s0", *options]
    words += ["-e", "signal=none", "-e", "status=successful,failed", "-e", f"trace={names}", "-o", CALLS_PIPE]
    return f"{listing}; exec {shlex.join([*words, 'sh', '-c', line])}"


class _Tracer(Checker):
    """Lends a checker's guest to a capture, with `run` under the tracer."""

    def __init__(self, checker: Checker, log: Path, stacks: bool, seconds: float) -> None:
        workload = checker.cell.workload.model_copy(update={"run_timeout": seconds})
        super().__init__(checker.cell.model_copy(update={"workload": workload}), checker.launcher, log)
        self.output = Output()
        self._lender, self._stacks = checker, stacks

    @property
    def guest(self) -> Guest:
        return self._lender.guest

    def command(self, line: str, peer: Peer | None) -> Command:
        hook = shlex.quote((bundled.IMAGES / "source_lines.py").read_text("utf-8"))
        install = (
            f'for d in /usr/lib/python3.*; do printf %s {hook} >"$d/{_HOOK}.py"; done 2>/dev/null; '
            f"export PYTHONWARNINGS=${{PYTHONWARNINGS:+$PYTHONWARNINGS,}}ignore::{_HOOK}.Loaded"
        )
        listing = _UNSEEN_LISTING if self.cell.crash.injects_error else LISTING
        traced = under_strace(line, strace.CHANGES, *(["-k"] if self._stacks else []), listing=listing)
        return replace(super().command(f"{install}; {traced}", peer), on_calls=self.output.add)


def retrace(study: Study, first: Trace, base: Overlay, marks_needed: int, errors: bool) -> Retrace:
    """Run `run` again, until a little past the marks that matter. A long run is cut short, and that is no error."""
    programs = symbols.programs(study.checker.launcher.archives)
    took = first.events[-1].microseconds / 1e6 if first.events else 0
    seconds = min(_LONGEST_SECONDS, _SHORTEST_SECONDS + _SLOWDOWN * took)
    positions: list[int] = []
    times: list[float] = []

    with tempfile.TemporaryDirectory() as scratch:
        tracer = _Tracer(study.checker, Path(scratch) / "log", bool(programs), seconds)

        def on_mark(mark: Mark) -> Stop | None:
            positions.append(len(tracer.output.data))
            times.append(tracer.output.time)
            return Stop.HOLD if len(positions) > marks_needed + _MARKS_PAST_THE_LAST_NEEDED else None

        started = time.time()
        with capture.capturing(tracer, base, Path(scratch), CONTROL_TRACE, on_mark, errors) as running:
            if running.running.wait(seconds) and running.running.status == 0:
                running.proceed()
            running.recorder.stop()
            status, printed = running.running.status, running.running.output
            running.running.end(kill=True)
        # A filesystem that has failed may not unmount.
        study.checker.discard_guest() if errors else tracer.guest.release()
        if status and len(positions) < marks_needed:
            raise Inconclusive(f"under the tracer, run exited with status {status}.\n{printed}")
        trace = Trace(capture.trace_path(Path(scratch), CONTROL_TRACE))
        calls = symbols.with_sources(tracer.output.calls(), programs, Path(scratch))
    # A mark reaches the host a little after the guest sends it, so the quickest one tells the offset best.
    offsets = (
        t - trace.events[cut - 1].microseconds / 1e6
        for t, (cut, _) in zip(times, trace.marks(), strict=False)
    )
    clock, final = max(offsets, default=started), None if errors else running.recorder.live
    return Retrace(trace, tracer.output.listing(), calls, positions, clock, status is not None, final)
