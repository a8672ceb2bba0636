"""Durability classes: the boundary that a record had not crossed when it was acknowledged."""

from collections.abc import Iterable, Sequence

from testbed.base import spans
from testbed.base.spans import Span
from testbed.judge.evidence import Evidence, Execution, Method, Sighting
from testbed.judge.history import History, Record
from testbed.judge.records import Breach, damages
from testbed.results import Durability, Exposure, RecordResult


class Damage:
    """The cuts at which some crash state leaves each key in a way that the rule forbids."""

    def __init__(self, found: Iterable[Breach]) -> None:
        cuts: dict[str | None, list[Span]] = {None: []}
        for breach in found:
            if breach.kind in ("lost", "corrupt", "phantom", "unmountable", "unrecoverable"):
                cuts.setdefault(breach.key, []).extend(breach.cuts)
        self._cuts = {key: spans.union(where) for key, where in cuts.items()}

    def to(self, record: Record, last_cut: int) -> list[Span]:
        first, last = record.alive
        alive = [(first, min(last, last_cut))] if first <= last_cut else []
        return spans.union(
            span for key in (None, record.key) for span in spans.intersect(self._cuts.get(key, []), alive)
        )


def classify(
    history: History, evidence: Evidence, execution: Execution, damage: Damage, strict: bool
) -> list[RecordResult]:
    acked = {record.ack: record.key for record in history.records if record.ack}

    def harm_at_acks(sightings: Iterable[Sighting]) -> dict[int, bool]:
        """Each sighting speaks only of the record acknowledged at its cut; all against all is quadratic."""
        harmed: dict[int, bool] = {}
        for sighting in (sighting for sighting in sightings if sighting.first in acked):
            seen, cut = evidence.observations[sighting.observation], sighting.first
            harmed[cut] = harmed.get(cut, False) or damages(history, seen, acked[cut], cut, strict)
        return harmed

    if_kept, if_dropped = harm_at_acks(execution.kept), harm_at_acks(execution.dropped)
    results = []
    for record in history.records:
        damaged, ack = damage.to(record, history.last_cut), record.ack or 0
        if if_kept.get(ack) or if_dropped.get(ack):
            damaged = spans.union([(ack, ack), *damaged])
        if record.ack is None:
            durability: Durability = "unacknowledged"
        elif damaged:
            durability = _class_of_damaged(evidence.method, ack, damaged[0][0], if_kept.get(ack))
        else:
            durability = _class_of_intact(evidence.method, record, history.last_cut, execution.decided)
        results.append(
            RecordResult(
                key=record.key,
                value=record.value,
                durability=durability,
                evidence=record.evidence,
                begin=record.begin,
                ack=record.ack,
                exposure=_exposure(damaged, history.last_cut),
            )
        )
    return results


def _class_of_damaged(method: Method, ack: int, first_damage: int, harmed_if_kept: bool | None) -> Durability:
    if not ack:
        return "fragile"  # setup's records were on the disk, so it was later work that damaged them
    if method == "kill":
        return "unwritten"
    # If its ack was never looked at, it was never seen safe, so no later row is known to fit.
    if harmed_if_kept in (True, None):
        return "unsynced"
    return "unflushed" if first_damage == ack else "fragile"


def _class_of_intact(method: Method, record: Record, last_cut: int, decided: Sequence[Span]) -> Durability:
    first, last = record.alive
    undecided = spans.subtract([(first, min(last, last_cut))], decided)
    return "unproven" if method != "replay" or record.repeats or record.masked or undecided else "durable"


def _exposure(damaged: Sequence[Span], last_cut: int) -> Exposure | None:
    if not damaged:
        return None
    return Exposure(first=damaged[0][0], last=None if damaged[-1][1] == last_cut else damaged[-1][1])
