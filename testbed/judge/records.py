"""The oracle's rule for records: at each crash point, each key must hold a value that the history allows.

It does not check when a value arrives, only that one was begun; nor anything that `recover` leaves unsaid.
"""

from collections.abc import Iterator, Sequence

from testbed.base import spans
from testbed.base.spans import Span
from testbed.judge.anomaly import Anomaly
from testbed.judge.evidence import Observation
from testbed.judge.history import History
from testbed.judge.steps import STATE_KEY


def anomalies(
    history: History, seen: Observation, cuts: Sequence[Span], strict: bool = True
) -> list[Anomaly]:
    """Without `strict`, keys and values that no mark names are allowed: their marks may have been cut off."""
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
