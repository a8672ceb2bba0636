"""`[crash] disks`: each way in which a power cut may reach only some disks is tested by itself."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import combinations
from typing import TypeVar

from testbed.crash.session import CellSession
from testbed.errors import Inconclusive
from testbed.judge.evidence import RestartOutcome, ScheduleOutcome
from testbed.trace.layout import Outage

Name = TypeVar("Name")

# The worst comes last.
_STATUSES = ("skipped", "explored", "replaced", "impossible", "sampled", "left-out")


def sessions(session: CellSession) -> Iterator[CellSession]:
    """One for each choice of disks. Any may be written after a restart; with none, only those of `run` matter."""
    cell, supervised = session.cell, session.prepared.supervised
    if not cell.may_keep_power:
        yield session
        return
    if not supervised or supervised.why_not_ptrace:
        raise Inconclusive(
            "[crash] disks must follow each call of run, which could not be traced: "
            f"{session.prepared.why_not_traced}. Put that right, or remove that key."
        )
    activity, numbers = supervised.activity, range(len(cell.volumes))
    changed = [number for number in numbers if cell.crash.restart or activity.may_have_changed(number)]
    for cut_off in combinations(changed, min(len(changed), cell.crash.disks or 0)):
        powered = tuple(number for number in numbers if number not in cut_off)
        outage = (
            Outage(powered, tuple(cell.volumes[number].name for number in cut_off)) if cut_off else Outage()
        )
        own = replace(supervised, setting=replace(supervised.setting, outage=outage))
        yield replace(session, prepared=replace(session.prepared, supervised=own))


def worse_schedules(
    earlier: Mapping[Name, ScheduleOutcome], last: Mapping[Name, ScheduleOutcome]
) -> dict[Name, ScheduleOutcome]:
    return {name: max(earlier.get(name, one), one, key=_rank) for name, one in last.items()}


def worse_restarts(
    earlier: Mapping[Name, RestartOutcome], last: Mapping[Name, RestartOutcome]
) -> dict[Name, RestartOutcome]:
    def joined(first: RestartOutcome, second: RestartOutcome) -> RestartOutcome:
        is_exhaustive = first.is_exhaustive and second.is_exhaustive
        return replace(
            max(first, second, key=_rank), lives=first.lives + second.lives, is_exhaustive=is_exhaustive
        )

    return {name: joined(earlier[name], one) if name in earlier else one for name, one in last.items()}


def _rank(outcome: ScheduleOutcome | RestartOutcome) -> int:
    return _STATUSES.index(outcome.status)
