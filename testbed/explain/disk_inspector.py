"""Looking at the files of a crash state, in a guest. Each look costs a mount, so they are few, and remembered."""

import hashlib
import re
import shlex
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from testbed.base import bundled, limits, text
from testbed.disk.crash_states import BlockCrashModel, CrashState, CrashStateDisk
from testbed.disk.overlay import Overlay, ReadableDisk
from testbed.errors import GuestLost, Inconclusive
from testbed.explain import tracing
from testbed.explain.tracing import Output
from testbed.syscalls import strace
from testbed.syscalls.changes import Entry
from testbed.trace.marks import Mark
from testbed.vm.agent.command import Command, Stop
from testbed.workload import remote
from testbed.workload.mount import mount_crash_state
from testbed.workload.recovery import RecoveryRunner

MAX_SECTORS = 256

_BUDGET = {"listing": 16, "lookups": 4, "owners": 8, "checksums": 6}  # for each trace
_WATCHED_STATES = 3
_SECONDS = 120


class Unknown(Exception):
    """A fact that an explanation needs could not be had. The message says why."""


@dataclass(frozen=True)
class Held:
    """What a sector holds in one state."""

    paths: frozenset[str] = frozenset()  # the files that have it as their data
    metadata: bool = False

    @property
    def path(self) -> str | None:
        """The file, where exactly one has it."""
        return min(self.paths) if len(self.paths) == 1 else None


@dataclass
class Lookups:
    """What `recover` was seen to ask for, found or not."""

    paths: set[str] = field(default_factory=set)
    above: set[str] = field(default_factory=set)  # the directories on the way to those
    listed: set[str] = field(default_factory=set)  # directories


class DiskInspector:
    """Answers questions about the crash states of one trace: their files, and what their sectors hold."""

    def __init__(self, recovery: RecoveryRunner, model: BlockCrashModel) -> None:
        self.lookups = Lookups()
        self._recovery, self._guest, self._model = recovery, recovery.guest, model
        self._spent: Counter[str] = Counter()
        self._listings: dict[int, dict[str, Entry]] = {}
        self._recovered: set[int] = set()
        self._held: dict[tuple[int, int], Held] = {}  # by fingerprint and sector

    def listing(self, state: CrashState) -> dict[str, Entry]:
        identity = self._model.fingerprint(state)
        if identity not in self._listings:
            output = Output()
            self._run("listing", self._disk(state), Command(tracing.LISTING, on_calls=output.add))
            self._listings[identity] = _listed(output)
        return self._listings[identity]

    def watch_recover(self, where: CrashState | Overlay, scenario: str | None) -> None:
        """Run `recover` under strace, and add to `lookups`. It varies little, so few states are watched."""
        identity = self._model.fingerprint(where) if isinstance(where, CrashState) else id(where)
        if identity in self._recovered or (
            isinstance(where, CrashState) and len(self._recovered) >= _WATCHED_STATES
        ):
            return
        lines = self._guest.cell.workload.after_a_crash.values()
        self.watch("; ".join(shlex.join(["sh", "-c", line]) for line in lines), where, scenario)
        self._recovered.add(identity)

    def watch(self, line: str, where: CrashState | Overlay, scenario: str | None) -> bool:
        """Run a command under strace, and add to `lookups`. Returns False if strace reported nothing at all."""
        output, cell = Output(), self._guest.cell
        with remote.scenario_named(cell, self._model.trace, scenario).open() as peer:
            command = self._guest.command(tracing.under_strace(line, strace.LOOKUPS), peer)
            disk = self._disk(where) if isinstance(where, CrashState) else where
            self._run("lookups", disk, replace(command, on_calls=output.add))
        listed = _listed(output)
        if isinstance(where, CrashState):
            self._listings[self._model.fingerprint(where)] = listed
        for call in output.calls():
            (self.lookups.listed if call.name == "getdents64" else self.lookups.paths).update(
                filter(None, call.paths)
            )
        self.lookups.above.update(folder for path in self.lookups.paths for folder in folders_above(path))
        return output.has_lines

    def held(self, state: CrashState, sectors: Collection[int]) -> dict[int, Held]:
        """Data is found through the files. Metadata is what mounting and walking the tree made the guest read."""
        model, identity = self._model, self._model.fingerprint(state)
        if missing := [sector for sector in sectors if (identity, sector) not in self._held]:
            disk, walked = self._disk(state), dict[int, int]()

            def on_mark(mark: Mark) -> Stop | None:
                walked.update(disk.reads)
                return None

            digests = {sector: self._digest(sector, model.content(state, sector)) for sector in missing}
            printed = self._run("owners", disk, Command(self._owners_line(digests), on_mark=on_mark))
            paths: dict[int, set[str]] = {}
            for number, path in re.findall(rb"(?m)^(\d{1,18}) ((?:[0-9a-f]{2})+)$", printed):
                paths.setdefault(int(number), set()).add(text.decode(bytes.fromhex(path.decode())))
            # A filesystem may keep two copies of its metadata, and read one.
            copies = {self._digest(*read) for read in list(walked.items())[: 16 * MAX_SECTORS]}
            copies.discard(hashlib.blake2b(bytes(model.sector), digest_size=8).hexdigest())
            for sector in missing:
                metadata = sector not in paths and (sector in walked or digests[sector] in copies)
                self._held[identity, sector] = Held(frozenset(paths.get(sector, ())), metadata)
        return {sector: self._held[identity, sector] for sector in sectors}

    def checksums(self, state: CrashState, sizes: Mapping[str, int]) -> dict[str, bytes]:
        """Of the first so many bytes of each file, or of as many as can be read."""
        line = "; ".join(
            f"head -c {size} -- {shlex.quote('./' + path)} | cksum" for path, size in sizes.items()
        )
        sums = self._run("checksums", self._disk(state), Command(line)).splitlines()
        if len(sums) != len(sizes):
            raise Unknown("the files of the crash state could not be read")
        return dict(zip(sizes, sums, strict=True))

    def _disk(self, state: CrashState) -> CrashStateDisk:
        return CrashStateDisk(self._model, state)

    def _digest(self, sector: int, content: int) -> str:
        return hashlib.blake2b(self._model.data(sector, content), digest_size=8).hexdigest()

    def _owners_line(self, digests: Mapping[int, str]) -> str:
        filesystem = self._guest.cell.filesystem
        by_extents = filesystem.traits.maps_extents
        by_contents = not by_extents or filesystem.journals_data
        script = (bundled.IMAGES / "sector_owners.py").read_text("utf-8")
        words = [
            self._model.sector,
            int(by_extents),
            int(by_contents),
            *(f"{n}:{d}" for n, d in digests.items()),
        ]
        return "exec " + shlex.join(["python3", "-IS", "-c", script, *map(str, words)])

    def _run(self, purpose: str, disk: ReadableDisk, command: Command) -> bytes:
        self._spent[purpose] += 1
        if self._spent[purpose] > _BUDGET[purpose]:
            raise Unknown("the budget for looking into crash states was spent on other violations")
        printed = bytearray()

        def collect(data: bytes) -> None:
            printed.extend(data[: limits.MiB - len(printed)])

        try:
            guest, filesystem = self._guest.current, self._guest.cell.filesystem
            if mount_crash_state(guest, Overlay.over(disk), filesystem, self._recovery.step_seconds()):
                raise Unknown("a crash state does not mount")
            running = guest.start(replace(command, on_stdout=collect))
            running.wait(min(_SECONDS, 3 * self._recovery.timeout))
            running.end(kill=True)
            guest.release()
        except (GuestLost, Inconclusive):
            self._guest.discard()
            raise Unknown("the guest failed while looking into a crash state") from None
        return bytes(printed)


def folders_above(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[:end]) for end in range(1, len(parts))]


def _listed(output: Output) -> dict[str, Entry]:
    try:
        return output.listing()
    except Inconclusive:
        raise Unknown("the files of the crash state could not be listed") from None
