"""Looking at the files of a crash state, in a guest. Each look costs a mount."""

import hashlib
import re
import shlex
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

from testbed.base import bundled, limits
from testbed.base.processes import ToolFailed
from testbed.check.mount import mount_crash_state
from testbed.check.runner import RecoveryRunner
from testbed.disk.crash_state_disk import CrashStateDisk
from testbed.disk.crash_states import BlockCrashModel, CrashState
from testbed.disk.overlay import Overlay, ReadableDisk
from testbed.errors import GuestLost, Inconclusive
from testbed.syscalls.wording import decoded
from testbed.trace.marks import Mark
from testbed.vm.agent.command import Command, Stop
from testbed.vm.guest import Guest

MAX_SECTORS = 256

_MAX_LOOKS = 8  # at what sectors hold, for each trace
_SECONDS = 120


class Unknown(Exception):
    """A fact that an explanation needs could not be had. The message says why."""

    @classmethod
    def of(cls, error: Exception) -> "Unknown":
        problem = str(error).partition("\n")[0].rstrip(".")
        return cls(f"a crash state could not be looked into ({problem})")


@dataclass(frozen=True)
class Held:
    """What a sector holds in one state."""

    paths: frozenset[str] = frozenset()  # the files that have it as their data
    metadata: bool = False

    @property
    def path(self) -> str | None:
        """The file, where exactly one has it."""
        return min(self.paths) if len(self.paths) == 1 else None


class DiskInspector:
    """Answers questions about the crash states of one trace: their files, and what their sectors hold."""

    def __init__(self, recovery: RecoveryRunner, model: BlockCrashModel) -> None:
        self._recovery, self._guest, self._model = recovery, recovery.guest, model
        self._looks = 0
        self._held: dict[tuple[int, int], Held] = {}  # by fingerprint and sector

    @contextmanager
    def mounted(self, disk: ReadableDisk) -> Iterator[Guest]:
        """A guest with this disk on /data, as a check would mount it. What it writes is thrown away.

        Unlike `RecoveryRunner.mounted`, it raises `Unknown` for a failed mount or a lost guest, so the verdict stands.
        """
        try:
            guest = self._guest.current
            if mount_crash_state(guest, Overlay.over(disk), self._recovery.step_seconds()):
                raise Unknown("a crash state does not mount")
            try:
                yield guest
            except (Unknown, ToolFailed):
                guest.stack.release()
                raise
            guest.stack.release()
        except (GuestLost, Inconclusive) as error:
            self._guest.discard()
            raise Unknown.of(error) from None

    def held(self, state: CrashState, sectors: Collection[int]) -> dict[int, Held]:
        """Data is found through the files. Metadata is what mounting and walking the tree made the guest read."""
        model, identity = self._model, self._model.fingerprint(state)
        if missing := [sector for sector in sectors if (identity, sector) not in self._held]:
            self._looks += 1
            if self._looks > _MAX_LOOKS:
                raise Unknown("the budget for looking into crash states was spent on other violations")
            disk, walked = self._disk(state), dict[int, int]()

            def on_mark(mark: Mark) -> Stop | None:
                walked.update(disk.reads)
                return None

            digests = {sector: self._digest(sector, model.content(state, sector)) for sector in missing}
            printed = self._run(disk, Command(self._owners_line(digests), on_mark=on_mark, is_our_own=True))
            paths: dict[int, set[str]] = {}
            for number, path in re.findall(rb"(?m)^(\d{1,18}) ((?:[0-9a-f]{2})+)$", printed):
                paths.setdefault(int(number), set()).add(
                    decoded(bytes.fromhex(path.decode()).decode("latin-1"))
                )
            # A filesystem may keep two copies of its metadata, and read one.
            copies = {self._digest(*read) for read in list(walked.items())[: 16 * MAX_SECTORS]}
            copies.discard(hashlib.blake2b(bytes(model.sector), digest_size=8).hexdigest())
            for sector in missing:
                metadata = sector not in paths and (sector in walked or digests[sector] in copies)
                self._held[identity, sector] = Held(frozenset(paths.get(sector, ())), metadata)
        return {sector: self._held[identity, sector] for sector in sectors}

    def _disk(self, state: CrashState) -> CrashStateDisk:
        return CrashStateDisk(self._model, state)

    def _digest(self, sector: int, content: int) -> str:
        return hashlib.blake2b(self._model.data(sector, content), digest_size=8).hexdigest()

    def _owners_line(self, digests: Mapping[int, str]) -> str:
        cell = self._guest.cell
        by_contents = any(not one.maps_extents or one.journals_data for one in cell.filesystems)
        mapped = ((number, one) for number, one in enumerate(cell.volumes) if one.filesystem.maps_extents)
        origins = "\n".join(f"{cell.layout.bytes_of(number).start} {one.path}" for number, one in mapped)
        script = (bundled.IMAGES / "sector_owners.py").read_text("utf-8")
        words = [
            self._model.sector,
            int(by_contents),
            origins,
            *(f"{n}:{d}" for n, d in digests.items()),
        ]
        return "exec " + shlex.join(["python3", "-IS", "-c", script, *map(str, words)])

    def _run(self, disk: ReadableDisk, command: Command) -> bytes:
        printed = bytearray()

        def collect(data: bytes) -> None:
            printed.extend(data[: limits.MiB - len(printed)])

        with self.mounted(disk) as guest:
            running = guest.start(replace(command, on_stdout=collect))
            running.wait(min(_SECONDS, 3 * self._recovery.timeout))
            running.end(kill=True)
        return bytes(printed)
