"""The rule: what is wrong with an observation, and at which cuts.

It does not check when a value arrives, only that one was begun; nor anything that `recover` leaves unsaid.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from testbed.base import spans
from testbed.base.spans import Span
from testbed.base.text import quoted
from testbed.judge.evidence import Observation
from testbed.judge.history import History

PROMISES = {
    "durable": ("lost",),
    "intact": ("corrupt", "phantom", "unrecoverable", "unmountable"),
    "ordered": ("hole",),
    "clean": ("unclean",),
    "accountable": (
        "duplicate",
        "overspent",
        "unbalanced",
        "unapproved",
        "unaudited",
        "unreconciled",
        "misreported",
        "abandoned",
    ),
}
PROMISE_OF = {kind: promise for promise, kinds in PROMISES.items() for kind in kinds}


@dataclass(frozen=True, slots=True)
class Breach:
    kind: str
    key: str | None
    cuts: Sequence[Span]
    about: str | None = None  # the value found; for a hole, the key that survived; else a sentence


def breaches(history: History, seen: Observation, cuts: Sequence[Span], strict: bool = True) -> list[Breach]:
    """Without `strict`, keys and values that no mark names are let pass: they may have been on their way."""
    found = [Breach(kind, key, cuts, explanation) for kind, key, explanation in seen.findings]
    if seen.unclean:
        found.append(Breach("unclean", None, cuts))
    if seen.failure:
        return [Breach(seen.failure, None, cuts), *found]
    wrong = list(_wrong_keys(history, seen, cuts, strict))
    return [*wrong, *_holes(history, seen, [breach for breach in wrong if breach.kind == "lost"]), *found]


def damages(history: History, seen: Observation, key: str, cut: int, strict: bool) -> bool:
    """The rule for one key at one cut."""
    if seen.failure or key in seen.twice:
        return True
    value = seen.held.get(key)
    forbidden = spans.subtract([(cut, cut)], history.allowed(key, value))
    return any(_wrong_value(history, key, value, forbidden, strict))


def _wrong_keys(history: History, seen: Observation, cuts: Sequence[Span], strict: bool) -> Iterator[Breach]:
    held, twice = seen.held, seen.twice
    first, last = cuts[0][0], cuts[-1][1]
    for key in history.by_key:
        if key in twice:
            continue
        allowed = history.allowed(key, held.get(key))
        if not allowed or allowed[0][0] > first or allowed[0][1] < last:
            yield from _wrong_value(history, key, held.get(key), spans.subtract(cuts, allowed), strict)
    for key in sorted(twice):
        yield Breach("corrupt", key, cuts)
    for key in held:
        if strict and key not in history.by_key and key not in twice:
            yield Breach("phantom", key, cuts, held[key])


def _wrong_value(
    history: History, key: str, value: str | None, cuts: list[Span], strict: bool
) -> Iterator[Breach]:
    end = history.last_cut
    # A value that is not allowed now, but was before, is a superseded one come back.
    begun = 0 if value is None else min((r.allowed[0] for r in history.giving(key, value)), default=end + 1)
    known = min((r.allowed[0] for r in history.by_key[key] if r.value is not None), default=end + 1)
    kinds = [("lost", begun, end)]
    if strict:
        kinds += [("corrupt", known, begun - 1), ("phantom", 0, min(known, begun) - 1)]
    for kind, first, last in kinds:
        if first <= last and (where := spans.intersect(cuts, [(first, last)])):
            yield Breach(kind, key, where, value)


def _holes(history: History, seen: Observation, losses: list[Breach]) -> Iterator[Breach]:
    if not losses:
        return
    # The earliest record that explains a value is the only one known to have survived.
    givers = (history.giving(key, seen.held.get(key)) for key in history.by_key)
    # With no begin, a record may have been written before any ack.
    begun = (found[0] for found in givers if found and all(r.begin is not None for r in found))
    survivor = max(begun, key=lambda record: record.order, default=None)
    if survivor is None:
        return
    for loss in losses:
        assert loss.key is not None
        allowed = history.allowed(loss.key, loss.about)
        cuts = []
        for first, last in spans.intersect(loss.cuts, [(survivor.allowed[0], history.last_cut)]):
            lost_ack = max((end + 1 for _, end in allowed if end < first), default=0)
            if lost_ack < survivor.order and survivor.key != loss.key:
                cuts.append((first, last))
        if cuts:
            yield Breach("hole", loss.key, cuts, survivor.key)


def describe(history: History, seen: Observation, breach: Breach, cut: int) -> str:
    """What was observed, in a sentence."""
    if breach.key is None:
        return {
            "unmountable": "the filesystem did not mount, or the kernel failed on it",
            "unrecoverable": "recover timed out" if seen.timed_out else "recover failed",
            "unclean": "the filesystem's own checker found damage after mount and unmount",
        }[breach.kind]
    key, found = quoted(breach.key), quoted(breach.about or "")
    match breach.kind:
        case "lost":
            alive = [r for r in history.by_key[breach.key] if r.alive[0] <= cut <= r.alive[1]][-1]
            promised = (
                "deleted" if alive.value is None else "saved" if alive.any_value else quoted(alive.value)
            )
            outcome = "is missing" if breach.about is None else f"holds the older {found}"
            return f"{key} was acknowledged as {promised}, but {outcome}"
        case "corrupt" if breach.about is None:
            return f"recover printed {key} more than once"
        case "corrupt":
            return f"{key} holds {found}, which nobody had begun"
        case "phantom":
            return f"recover printed {key}, which nobody had begun"
        case "hole":
            return f"{key} is lost, while {found}, begun after its ack, survived"
    return breach.about or breach.kind
