"""Trying the after-crash commands at the last crash point of the baseline, where all of `run` is owed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from random import Random

from testbed.check import after_crash
from testbed.check.check import Check, Checked, Mounted
from testbed.crash.session import CellSession
from testbed.disk.overlay import ReadableDisk
from testbed.judge.evidence import Observation
from testbed.store.cell_folder import BASELINE_TRACE
from testbed.syscalls.patch import Step
from testbed.vm.agent.outside import OutsideFile
from testbed.workload import remote

_LEAST_GARBAGE_BYTES = 64
_MOST_GARBAGE_BYTES = 1 << 14


@dataclass(kw_only=True)
class PlantedCheck(Check):
    """A check with files put outside the test disk; see `Command.plants`."""

    session: CellSession
    plants: Mapping[str, bytes | None]
    files: dict[str, OutsideFile] = field(default_factory=dict)  # what the commands left there
    has_failed: bool = False  # one of them has
    is_noticed: bool = False

    def look(self, mounted: Mounted) -> Checked:
        seen = Observation()
        with self.scenario.open() as peer:
            for name, line in self.session.cell.workload.after_a_crash.items():
                printed = bytearray()
                command = replace(self.session.guest.command(line, peer), on_stdout=printed.extend)
                running = mounted.guest.start(replace(command, lists_outside=True, plants=self.plants))
                running.wait(self.session.recovery.timeout)
                running.end(kill=running.status is None)
                ran = after_crash.Ran(name, running.status, 0, bytes(printed), running.errors, "")
                seen = after_crash.add(seen, ran, peer)
                self.has_failed |= running.status != 0
                self.files |= {file.path: file for file in running.outside}
        self.is_noticed = self.session.oracle.notices(BASELINE_TRACE, seen)
        return Checked(seen)


def recover_with(session: CellSession, plants: Mapping[str, bytes | None]) -> PlantedCheck:
    assert session.prepared.final
    check = PlantedCheck(
        session.prepared.final, _scenario(session), runs_fsck=False, session=session, plants=plants
    )
    session.recovery.check(check)
    return check


def notices(session: CellSession, disk: ReadableDisk, steps: Sequence[Step]) -> bool:
    checked = session.recovery.check(Check(disk, _scenario(session), steps, runs_fsck=False))
    return session.oracle.notices(BASELINE_TRACE, checked.observation)


def garbage(path: str, size: int) -> bytes:
    """Each file gets its own, since a command may compare two."""
    return Random(path).randbytes(max(_LEAST_GARBAGE_BYTES, min(size, _MOST_GARBAGE_BYTES)))


def _scenario(session: CellSession) -> remote.Scenario:
    return remote.at_the_end(session.cell, session.folder.trace(BASELINE_TRACE))[0]
