"""The interfaces of the faults: one that the disk has throughout, and the two kinds that a cell sweeps over."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from random import Random
from typing import ClassVar

from testbed.disk.recorder import Request, Treatment
from testbed.faults.aim import Way
from testbed.syscalls.record import RecordedCall
from testbed.trace.format import Trace

POWER = "power"  # among the values of `[crash] faults`, it stands for no swept fault


@dataclass(frozen=True)
class Fault:
    """A plan turns it on with `key` in `table`. `value` is what the plan gives there, and is never 0 or false."""

    value: int

    key: ClassVar[str]
    table: ClassVar[str] = "crash"
    is_a_switch: ClassVar[bool] = False  # its value is true or false, and not a count
    # A sync then returns with its data still in the disk's cache. That shows only where the cache is lost.
    defeats_flushes: ClassVar[bool] = False

    def treat(self, request: Request, number: int) -> Treatment:
        """What the disk does with a request. `number` counts those of its kind, from 1 at the start of the trace."""
        raise NotImplementedError


class SweptFault:
    """A value of `[crash] faults`. It has a cell of its own, which tries it at one place after another."""

    key: ClassVar[str]
    condition: ClassVar[str]  # to follow "if"
    no_place: ClassVar[str]  # why it could not be tried anywhere, and what to do
    strikes_run: ClassVar[bool]  # otherwise it strikes recovery, which must print the records
    cuts_power: ClassVar[bool] = False  # the program must keep its records through a power cut after it, too


class CallFault(SweptFault):
    """Its places are the calls of `run`. The program may fail, and must keep all that it has acknowledged."""

    strikes_run = True

    def ways(self, call: RecordedCall, trace: Trace) -> Sequence[Sequence[Way]]:
        """For a call of the baseline; none if it is no place. In each series, later ways last longer."""
        raise NotImplementedError


@dataclass(frozen=True)
class Damage:
    """What becomes of some of a file's bytes in one sector."""

    words: str  # such as "had one bit flipped"
    start: int  # within those bytes
    length: int
    data: bytes | None  # None if the sector cannot be read


class SectorFault(SweptFault):
    """Its places are the sectors of files that recovery reads. Recovery must refuse, or give the right records."""

    strikes_run = False

    def damages(self, data: bytes, random: Random) -> Iterable[Damage]:
        """`data` is the file's part of the sector."""
        raise NotImplementedError
