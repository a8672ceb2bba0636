"""Running the workload's commands again, under strace.

A cell with a violation runs a second time, for the source line of each call. Where the judged execution had no
supervisor, this one gives the calls too, and the marks of the two executions are matched.
"""

import math
import re
import shlex
import tempfile
import time
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from testbed.base import bundled, limits, text
from testbed.crash.session import CellSession
from testbed.disk.overlay import Overlay
from testbed.errors import Inconclusive
from testbed.explain import symbols
from testbed.store.cell_folder import BASELINE_TRACE, CellFolder
from testbed.syscalls import strace
from testbed.syscalls.changes import Entry
from testbed.syscalls.strace import Syscall
from testbed.trace.format import Trace
from testbed.trace.marks import Mark
from testbed.vm.agent.command import CALLS_PIPE, Command, Stop
from testbed.workload import capture

_MAX_BYTES = 8 * limits.MiB

_MIN_SECONDS, _MAX_SECONDS, _SLOWDOWN = 60, 600, 10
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

    @property
    def has_lines(self) -> bool:
        return bool(self.data.partition(_END_OF_LISTING)[2])

    def calls(self) -> list[Syscall]:
        return strace.parse(bytes(self.data), self.data.find(_END_OF_LISTING) + len(_END_OF_LISTING))


@dataclass(frozen=True)
class Retrace:
    """The second execution, with the system calls that it made."""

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


def _traced(command: Command, output: Output, stacks: bool, injects_error: bool) -> Command:
    """`run` under strace, with a hook that makes Python programs name their source lines."""
    hook = shlex.quote((bundled.IMAGES / "source_lines.py").read_text("utf-8"))
    install = (
        f'for d in /usr/lib/python3.*; do printf %s {hook} >"$d/{_HOOK}.py"; done 2>/dev/null; '
        f"export PYTHONWARNINGS=${{PYTHONWARNINGS:+$PYTHONWARNINGS,}}ignore::{_HOOK}.Loaded"
    )
    listing = _UNSEEN_LISTING if injects_error else LISTING
    line = under_strace(command.line, strace.CHANGES, *(["-k"] if stacks else []), listing=listing)
    return replace(command, line=f"{install}; {line}", on_calls=output.add)


def retrace(session: CellSession, base: Overlay, marks_needed: int, errors: bool) -> Retrace:
    """Run `run` again, until a little past the marks that matter. A long run is cut short, and that is no error."""
    guest, output = session.guest, Output()
    programs = symbols.programs(guest.launcher.archives)
    events = session.folder.trace(BASELINE_TRACE).events
    took = events[-1].microseconds / 1e6 if events else 0
    seconds = min(_MAX_SECONDS, _MIN_SECONDS + _SLOWDOWN * took)
    wrap = partial(
        _traced, output=output, stacks=bool(programs), injects_error=guest.cell.crash.injects_error
    )
    positions: list[int] = []
    times: list[float] = []

    def on_mark(mark: Mark) -> Stop | None:
        positions.append(len(output.data))
        times.append(output.time)
        return Stop.HOLD if len(positions) > marks_needed + _MARKS_PAST_THE_LAST_NEEDED else None

    with tempfile.TemporaryDirectory() as scratch:
        folder, started = CellFolder(Path(scratch)), time.time()
        with capture.capturing(guest, base, folder, BASELINE_TRACE, on_mark, errors, wrap) as captured:
            if captured.running.wait(seconds) and captured.running.status == 0:
                captured.proceed()
            captured.recorder.stop()
            status, printed = captured.running.status, captured.running.output
            captured.running.end(kill=True)
        if errors:
            guest.discard()  # a filesystem that has failed may not unmount
        else:
            guest.current.release()
        if status and len(positions) < marks_needed:
            raise Inconclusive(f"under the tracer, run exited with status {status}.\n{printed}")
        trace = folder.trace(BASELINE_TRACE)
        calls = symbols.with_sources(output.calls(), programs, folder.path)
    # A mark reaches the host a little after the guest sends it, so the quickest one tells the offset best.
    offsets = (
        t - trace.events[cut - 1].microseconds / 1e6
        for t, (cut, _) in zip(times, trace.marks(), strict=False)
    )
    clock, final = max(offsets, default=started), None if errors else captured.recorder.live
    return Retrace(trace, output.listing(), calls, positions, clock, status is not None, final)
