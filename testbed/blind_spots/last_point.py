"""Trying the after-crash commands at the last crash point of the baseline, where all of `run` is owed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from random import Random

from testbed.check.check import Check
from testbed.crash.session import CellSession
from testbed.disk.overlay import ReadableDisk
from testbed.store.cell_folder import BASELINE_TRACE
from testbed.syscalls.patch import Step
from testbed.vm.agent.command import Command, Running
from testbed.vm.agent.outside import OutsideFile
from testbed.workload import remote

_LEAST_GARBAGE_BYTES = 64
_MOST_GARBAGE_BYTES = 1 << 14


@dataclass(kw_only=True)
class PlantedCheck(Check):
    """A check with files put outside the test disk; see `Command.plants`."""

    plants: Mapping[str, bytes | None]
    stops_at_a_failure: bool = False
    files: dict[str, OutsideFile] = field(default_factory=dict)  # what the commands left there
    has_failed: bool = False  # one of them has
    is_noticed: bool = False

    def adapt(self, command: Command) -> Command:
        return replace(command, lists_outside=True, plants=self.plants)

    def after_command(self, running: Running) -> None:
        self.has_failed |= running.status != 0
        self.files |= {file.path: file for file in running.outside}


def recover_with(session: CellSession, plants: Mapping[str, bytes | None]) -> PlantedCheck:
    assert session.prepared.final
    check = PlantedCheck(session.prepared.final, _scenario(session), runs_fsck=False, plants=plants)
    check.is_noticed = session.oracle.notices(BASELINE_TRACE, session.recovery.check(check).observation)
    return check


def notices(session: CellSession, disk: ReadableDisk, steps: Sequence[Step]) -> bool:
    checked = session.recovery.check(Check(disk, _scenario(session), steps, runs_fsck=False))
    return session.oracle.notices(BASELINE_TRACE, checked.observation)


def garbage(path: str, size: int) -> bytes:
    """Each file gets its own, since a command may compare two."""
    return Random(path).randbytes(max(_LEAST_GARBAGE_BYTES, min(size, _MOST_GARBAGE_BYTES)))


def _scenario(session: CellSession) -> remote.Scenario:
    return remote.at_the_end(session.cell, session.folder.trace(BASELINE_TRACE))[0]
