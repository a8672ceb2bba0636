"""The rule for records: at each crash point, each key must hold a value that the history allows.

It does not check when a value arrives, only that one was begun; nor anything that `recover` leaves unsaid.
"""

from collections.abc import Iterable, Iterator, Sequence

from testbed.base import spans
from testbed.base.spans import Span
from testbed.judge.anomaly import Anomaly
from testbed.judge.checkers.checker import Case, Checker
from testbed.judge.evidence import Observation
from testbed.judge.history import History
from testbed.judge.steps import STATE_KEY, misused_key
from testbed.judge.verdict import Doubt, Gate


class Records(Checker):
    name = "records"
    promises = {
        "durable": ("lost",),
        "intact": ("corrupt", "phantom", "unrecoverable", "unmountable"),
        "ordered": ("hole",),
    }

    @classmethod
    def is_wanted(cls, gate: Gate) -> bool:
        return False  # each workload names the checker of its records

    def anomalies(
        self, history: History, seen: Observation, cuts: Sequence[Span], strict: bool
    ) -> Iterable[Anomaly]:
        return anomalies(history, seen, cuts, strict)

    def doubts(self, case: Case) -> Iterator[Doubt]:
        for history in (one for one in case.histories.values() if not one.restart):
            if key := misused_key(history.trace_marks, case.evidence.baseline.steps):
                yield Doubt.of(f"run marked the key {key}, which the testbed keeps for itself. Rename it.")


def anomalies(
    history: History, seen: Observation, cuts: Sequence[Span], strict: bool = True
) -> list[Anomaly]:
    if seen.failure:
        return [Anomaly(seen.failure, None, cuts)]
    wrong = list(_wrong_keys(history, seen, cuts, strict))
    return [*wrong, *_holes(history, seen, [anomaly for anomaly in wrong if anomaly.kind == "lost"])]


def damages(history: History, seen: Observation, key: str, cut: int, strict: bool) -> bool:
    """Whether this observation breaks the rule for one key at one crash point."""
    if seen.failure or key in seen.repeated_keys:
        return True
    value = seen.values.get(key)
    forbidden = spans.subtract([(cut, cut)], history.allowed(key, value))
    return any(_wrong_value(history, key, value, forbidden, strict))


def _wrong_keys(history: History, seen: Observation, cuts: Sequence[Span], strict: bool) -> Iterator[Anomaly]:
    held, twice = seen.values, seen.repeated_keys
    first, last = cuts[0][0], cuts[-1][1]
    for key in history.by_key:
        if key in twice:
            continue
        allowed = history.allowed(key, held.get(key))
        if not allowed or allowed[0][0] > first or allowed[0][1] < last:
            yield from _wrong_value(history, key, held.get(key), spans.subtract(cuts, allowed), strict)
    if history.allows_other_keys:
        return
    for key in sorted(twice):
        yield Anomaly("corrupt", key, cuts)
    for key in held:
        if strict and key not in history.by_key and key not in twice:
            yield Anomaly("phantom", key, cuts, held[key])


def _wrong_value(
    history: History, key: str, value: str | None, cuts: list[Span], strict: bool
) -> Iterator[Anomaly]:
    end = history.last_cut
    # A value that is not allowed now, but was before, is a superseded one come back.
    begun = 0 if value is None else min((r.allowed[0] for r in history.giving(key, value)), default=end + 1)
    known = min((r.allowed[0] for r in history.by_key[key] if r.value is not None), default=end + 1)
    kinds = [("lost", begun, end)]
    if strict or key == STATE_KEY:
        kinds += [("corrupt", known, begun - 1), ("phantom", 0, min(known, begun) - 1)]
    for kind, first, last in kinds:
        if first <= last and (where := spans.intersect(cuts, [(first, last)])):
            yield Anomaly(kind, key, where, value)


def _holes(history: History, seen: Observation, losses: list[Anomaly]) -> Iterator[Anomaly]:
    if not losses:
        return
    # The earliest record that explains a value is the only one known to have survived.
    held = seen.values
    givers = (history.giving(key, held.get(key)) for key in history.by_key)
    # With no begin, a record may have been written before any ack.
    begun = (found[0] for found in givers if found and all(r.begin is not None for r in found))
    survivor = max(begun, key=lambda record: record.order, default=None)
    if survivor is None:
        return
    for loss in losses:
        assert loss.key is not None
        allowed = history.allowed(loss.key, loss.value)
        cuts = []
        for first, last in spans.intersect(loss.cuts, [(survivor.allowed[0], history.last_cut)]):
            lost_ack = max((end + 1 for _, end in allowed if end < first), default=0)
            if lost_ack < survivor.order and survivor.key != loss.key:
                cuts.append((first, last))
        if cuts:
            yield Anomaly("hole", loss.key, cuts, survivor=survivor.key)
