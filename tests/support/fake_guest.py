"""The one stand-in for a guest, for moments that a real one cannot be made to hit. It has no filesystem.

A program is a generator. It is given the mounted disk, and yields marks as text, output as bytes, and the events of the
supervisor's record as dicts.
"""

import json
import stat
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from testbed.disk.nbd import Device
from testbed.disk.overlay import Overlay
from testbed.errors import HostError
from testbed.plan.tables.disks import Volume
from testbed.plan.tables.filesystems import Filesystem
from testbed.syscalls.tree import ROOT, Node, Tree
from testbed.trace import marks
from testbed.vm.agent.command import Command, PiecewiseNotes, Stop
from testbed.vm.agent.files import Listing

SECTOR = 4096
NOT_FOUND = 127

Program = Callable[[Device], Iterator[str | bytes | dict[str, object]]]


class FakeRunning:
    """Stands in for `Running`."""

    out_of_memory, refused_mark, output, errors = False, None, "", ""
    outside = ()
    piecewise = PiecewiseNotes()

    def __init__(self, command: Command, steps: Iterator[str | bytes | dict[str, object]] | None) -> None:
        self._command, self._steps = command, steps
        self.status: int | None = None if steps else NOT_FOUND

    def wait(self, seconds: float, idle_seconds: float | None = None) -> bool:
        for step in self._steps or ():
            if isinstance(step, bytes):
                assert self._command.on_stdout
                self._command.on_stdout(step)
            elif isinstance(step, dict):
                if self._command.on_calls:
                    self._command.on_calls(json.dumps(step).encode() + b"\n")
            elif self._command.on_mark and self._command.on_mark(marks.parse(step.encode())) == Stop.HOLD:
                return True
        self.status = self.status or 0
        return True

    def provoke(self, steps: Sequence[str]) -> None: ...

    def await_provoked(self, seconds: float) -> None: ...

    def end(self, kill: bool = False, hears_marks: bool = False) -> None: ...

    def abandon(self) -> None: ...


class _Console:
    text = ""


class FakeStack:
    """Stands in for `Stack`."""

    devices = ("/dev/fake",)
    volumes = (Volume(name="data", path="/data", size=1 << 30, filesystem=Filesystem(type="ext4")),)
    needs_setup = False
    tops: Mapping[int, object] = {}

    def __init__(self) -> None:
        self._inserted: Device | None = None
        self.mounted: Device | None = None

    def insert(self, device: Device) -> None:
        self._inserted = device

    @contextmanager
    def attached(self, number: int, seconds: float, degrades: bool) -> Iterator[str]:
        yield self.devices[number]

    def begin_setup(self) -> None: ...

    def end_setup(self) -> None: ...

    def mount(
        self,
        seconds: float = 0,
        hold_timers: bool = False,
        reads_ahead: bool = True,
        crashed: bool = False,
        degrades: bool = False,
    ) -> str | None:
        self.mounted = self.mounted or self._inserted  # as a kernel's caches would have it
        return None

    def release(self, seconds: float = 0) -> None:
        self.mounted = None

    def sync(self, seconds: float = 0) -> None: ...


class FakeFiles:
    """Stands in for `Files`."""

    def __init__(self, stack: FakeStack) -> None:
        self.stack = stack

    def count_changes(self, entries: int, size: int) -> None:
        return None

    def digest(self, entries: int, size: int, seconds: float = 0, written: object = None) -> None:
        return None

    def reverse_times(self, seconds: float = 0) -> None: ...

    def extents(self, paths: Sequence[str], most: int = 0) -> list[object]:
        return []

    def listing(self) -> Listing:
        """It has no files, so no model can follow a program's calls."""
        return Listing(Tree({ROOT: Node(stat.S_IFDIR)}), {})

    def read(self, listing: Listing, wanted: object) -> None: ...


class FakeGuest:
    """Stands in for `Guest`. Every tool exits with `tool_status`."""

    console, kernel, clock = _Console(), "none", "none"

    def __init__(self, programs: Mapping[str, Program], tool_status: int = 0) -> None:
        self._programs, self._tool_status = programs, tool_status
        self.stack = FakeStack()
        self.files = FakeFiles(self.stack)

    def reset(self) -> None:
        self.stack.release()

    def start(self, command: Command) -> FakeRunning:
        assert self.stack.mounted
        program = self._programs.get(command.line)
        return FakeRunning(command, program(self.stack.mounted) if program else None)

    def tool(self, words: Sequence[str], seconds: float = 0) -> tuple[int, str]:
        return self._tool_status, ""

    def check_health(self) -> None: ...

    def await_boot(self) -> None: ...

    def close(self) -> None: ...


class FakeLauncher:
    """Stands in for `Launcher`. `programs` are by their command lines; `started` counts the guests."""

    image_digest = "none"
    archives: Sequence[Path] = ()
    folders: Sequence[str] = ()

    def __init__(
        self, programs: Mapping[str, Program], sector: int = SECTOR, supervised: bool = False
    ) -> None:
        self._programs, self._sector, self._supervised = programs, sector, supervised
        self.packages: dict[str, str] = {}
        self.started = 0

    def start(self, cold: bool = False) -> FakeGuest:
        self.started += 1
        return FakeGuest(self._programs)

    def supervisor(self) -> bytes:
        if not self._supervised:
            raise HostError("this program records no system calls")
        return b"fake"

    def formatted(self, guest: FakeGuest) -> Overlay:
        return Overlay(4 * self._sector, self._sector)

    starting_disk = formatted

    def upload_payload(self, guest: FakeGuest) -> None: ...


def save(disk: Device) -> Iterator[str]:
    """A correct `run`."""
    yield "begin key 1"
    disk.write(0, b"1")
    disk.flush()
    yield "point saved"
    yield "ack key 1"


def read(disk: Device) -> Iterator[bytes]:
    """The `recover` that goes with `save`."""
    if disk.read(0, 1) == b"1":
        yield b"key 1\n"
