"""Adding up the sequences of one cell: what they have reached, and what has been crashed."""

import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import TypeVar

from testbed.base import spans
from testbed.judge.evidence import Evidence
from testbed.operations.places import placed
from testbed.results import CellResult, ChangePlace, RestartResult, ScheduleResult, decimal
from testbed.store.cell_folder import BASELINE_TRACE, CellFolder
from testbed.store.hunt_schema import Ending, OperationCounts, Operations
from testbed.trace.marks import STEP_KEY

_MOST_NOTES = 10
_LEAST_FIRST = ("left-out", "sampled", "impossible", "replaced", "explored", "skipped")

Status = TypeVar("Status", ScheduleResult, RestartResult)


def merge(whole: Operations, part: Operations) -> None:
    for name, counts in part.counts.items():
        known = whole.counts.get(name, OperationCounts())
        whole.counts[name] = OperationCounts(
            known.worked + counts.worked, known.failed + counts.failed, known.complaint or counts.complaint
        )
    for digest, place in part.places.items():
        whole.places[digest] = _both(whole.places.get(digest), place)
    for feature, number in part.features.items():
        whole.features[feature] = min(number, whole.features.get(feature, number))
    whole.crashed += part.crashed
    whole.states = _sum(whole.states, part.states)
    whole.decided = _sum(whole.decided, part.decided)
    whole.audited += part.audited
    whole.schedules = _least([*whole.schedules, *part.schedules])
    lives = [*whole.restarts, *part.restarts]
    whole.restarts = [
        one.model_copy(update={"lives": sum(other.lives for other in lives if other.name == one.name)})
        for one in _least(lives)
    ]
    whole.notes = _distinct([*whole.notes, *part.notes])
    whole.native_recoveries += part.native_recoveries
    whole.why_not_native = whole.why_not_native or part.why_not_native
    if part.ending and replaces(part.ending, whole.ending):
        whole.ending = part.ending


def replaces(new: Ending, old: Ending | None) -> bool:
    """A failure outranks a doubt. The first stays, until it has been shrunk."""
    return not old or (new.has_failed, new.is_shrunk) > (old.has_failed, old.is_shrunk)


def of_a_cell(result: CellResult, number: int, own_notes: Sequence[str]) -> Operations:
    """For the cell of the sequence with this number. `own_notes` are left out."""
    notes = [note for note in result.notes if note not in own_notes]
    if kinds := sorted({one.kind for one in result.violations}):
        notes.append(f"Seen, and not promised: {', '.join(kinds)}.")
    return Operations(
        states=result.coverage.states,
        decided=result.coverage.decided,
        audited=result.coverage.audited,
        schedules=[one.model_copy(update={"trace": None, "coverage": None}) for one in result.schedules],
        restarts=result.restarts,
        notes=[f"Sequence {number + 1}: {note}" for note in notes] if result.verdict == "pass" else [],
    )


def crashed_places(folder: CellFolder, evidence: Evidence) -> dict[str, ChangePlace]:
    """From the executions that were really crashed. A server need not do in them what it did when it was watched."""
    steps: dict[str, set[int]] = {}
    found: dict[str, ChangePlace] = {}
    for execution in (one for one in evidence.first_lives if not one.is_directed):
        if (evidence.sweep and execution.trace != BASELINE_TRACE) or not (
            record := folder.record(execution.trace)
        ):
            continue
        begins = [
            cut
            for cut, mark in folder.trace(execution.trace).marks()
            if (mark.verb, mark.key) == ("begin", STEP_KEY)
        ]
        decided = spans.union((one.first, one.last) for one in execution.observed)
        struck = {group.call for group in evidence.sweep.groups if group.tried} if evidence.sweep else None
        for one in placed(record):
            call = one.call.call
            if spans.contains(decided, call.cut + 1) if struck is None else call.id in struck:
                steps.setdefault(one.place, set()).add(sum(cut <= call.cut for cut in begins))
                found[one.place] = ChangePlace(what=one.what, crashed=len(steps[one.place]))
    return found


def _both(old: ChangePlace | None, new: ChangePlace) -> ChangePlace:
    if not old:
        return new
    return ChangePlace(
        what=old.what,
        source=old.source or new.source,
        operations=list(dict.fromkeys([*old.operations, *new.operations])),
        reached=old.reached + new.reached,
        crashed=old.crashed + new.crashed,
    )


def _sum(first: str, second: str) -> str:
    return decimal(int(Decimal(first)) + int(Decimal(second)))


def _least(outcomes: Sequence[Status]) -> list[Status]:
    return [
        min((one for one in outcomes if one.name == name), key=lambda one: _LEAST_FIRST.index(one.status))
        for name in dict.fromkeys(one.name for one in outcomes)
    ]


def _distinct(notes: Iterable[str]) -> list[str]:
    """One of those that differ only in their numbers."""
    alike: dict[str, str] = {}
    for note in notes:
        alike.setdefault(re.sub(r"[\d,]+", "", note), note)
    return list(alike.values())[:_MOST_NOTES]
