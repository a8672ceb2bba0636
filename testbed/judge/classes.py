"""Durability classes: the boundary that a record had not crossed when it was acknowledged."""

from collections.abc import Iterable, Sequence

from testbed import spans
from testbed.judge.evidence import Execution, Method
from testbed.judge.history import History, Record
from testbed.judge.rule import Breach
from testbed.results import Durability, Exposure, RecordResult
from testbed.spans import Span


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
    history: History, method: Method, execution: Execution, anywhere: Damage, if_kept: Damage
) -> list[RecordResult]:
    looked_at = {sighting.first for sighting in execution.kept}
    results = []
    for record in history.records:
        damaged = anywhere.to(record, history.last_cut)
        durability = _class_of(history, method, record, damaged, if_kept, execution.decided)
        if durability in ("unflushed", "fragile") and record.ack and record.ack not in looked_at:
            durability = (
                "unsynced"  # it was seen damaged and never seen safe, so no later row is known to fit
            )
        exposure = None
        if damaged:
            to_the_end = damaged[-1][1] == history.last_cut
            exposure = Exposure(first=damaged[0][0], last=None if to_the_end else damaged[-1][1])
        results.append(
            RecordResult(
                key=record.key,
                value=record.value,
                durability=durability,
                evidence=record.evidence,
                begin=record.begin,
                ack=record.ack,
                exposure=exposure,
            )
        )
    return results


def _class_of(
    history: History,
    method: Method,
    record: Record,
    damaged: list[Span],
    if_kept: Damage,
    decided: Sequence[Span],
) -> Durability:
    if record.ack is None:
        return "unacknowledged"
    if damaged and method == "kill":
        # Setup's records were on the disk, so it was later work that damaged them.
        return "unwritten" if record.ack else "fragile"
    if spans.contains(if_kept.to(record, history.last_cut), record.ack):
        return "unsynced"
    if damaged:
        return "unflushed" if damaged[0][0] == record.ack else "fragile"
    first, last = record.alive
    if (
        method != "replay"
        or record.repeats
        or spans.subtract([(first, min(last, history.last_cut))], decided)
    ):
        return "unproven"
    return "durable"
