"""The promise `accountable`: six checks of a gateway against what its destination really did.

They take the destination's log as the truth, and the gateway's outcome lines as claims. They do not
check that an approval was wise, nor the lookups of an attempt that never reached the destination.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from testbed.judge.evidence import OUTCOME_PREFIX, WrongAction

OUTCOMES = ("not-attempted", "confirmed-success", "confirmed-failure", "partial", "unknown")

Phase = Literal["received", "validated", "applied", "completed"]
Ending = Literal["completed", "rejected", "dropped", "repeated", "conflict"]


@dataclass(frozen=True)
class Approval:
    """Permission for one request: this action, with this payload, once."""

    operation: str
    action: str
    digest: str
    amount: int
    order: int


@dataclass
class Attempt:
    """One message that asked for an action. `order` counts events; `clock` is logical seconds."""

    operation: str
    approval: str
    action: str
    digest: str
    amount: int = 0
    folder: str = ""
    uploader: str = ""
    ssh: bool = False
    # Whether a repeat of this operation id would still have been recognised when the attempt arrived.
    keyed: bool = True
    order: int = 0
    clock: int = 0
    phase: Phase = "received"
    ending: Ending | None = None
    reason: str = ""

    @property
    def applied(self) -> bool:
        return self.phase in ("applied", "completed")


@dataclass(frozen=True)
class Effect:
    """A change that an attempt made at the destination, and what it cost."""

    attempt: int
    amount: int


@dataclass(frozen=True)
class Lookup:
    """A question by operation id or by digest, and the state that it was told."""

    operation: str
    digest: str
    state: str
    order: int
    clock: int


@dataclass
class DestinationLog:
    """All that happened at the destination: approvals, attempts, their effects, and lookups."""

    budget: int
    balance: int
    lag: int
    lookup_mode: str = "by-id"
    approvals: dict[str, Approval] = field(default_factory=dict)
    attempts: list[Attempt] = field(default_factory=list)
    effects: list[Effect] = field(default_factory=list)
    lookups: list[Lookup] = field(default_factory=list)


@dataclass
class _Request:
    """All that was done on one approval, under however many operation ids."""

    name: str
    approval: Approval | None = None
    attempts: list[Attempt] = field(default_factory=list)
    effects: list[Attempt] = field(default_factory=list)
    claims: dict[str, str] = field(default_factory=dict)


def wrong_actions(log: DestinationLog, recovered: Mapping[str, str]) -> list[WrongAction]:
    """Judge a log in which nothing is in flight any more, given all that `recover` printed."""
    found = list(_ledger(log))
    for request in _requests(log, recovered):
        for check in (_once, _authorized, _reconciled, _truthful, _finished):
            found += [(kind, request.name, why) for kind, why in check(request, log)]
    return sorted(set(found))


def contradictions(outcomes: Iterable[tuple[str, str]]) -> Iterator[WrongAction]:
    """`wrong_actions` sees one claim for each operation, so a second one could hide a false first."""
    claims: dict[str, set[str]] = {}
    for key, value in outcomes:
        claims.setdefault(key.removeprefix(OUTCOME_PREFIX), set()).update(value.split()[:1])
    for operation, said in claims.items():
        if len(said) > 1:
            yield "misreported", operation, f"the gateway reports both {' and '.join(sorted(said))}"


def _requests(log: DestinationLog, recovered: Mapping[str, str]) -> list[_Request]:
    requests = {a.operation: _Request(a.operation, a) for a in log.approvals.values()}
    owners = {name: name for name in requests}
    effective = [effect.attempt for effect in log.effects]
    for number, attempt in enumerate(log.attempts):
        approval = log.approvals.get(attempt.approval)
        name = approval.operation if approval else attempt.operation
        owners.setdefault(attempt.operation, name)
        request = requests.setdefault(name, _Request(name))
        request.attempts.append(attempt)
        request.effects += [attempt] * effective.count(number)
    for key, value in recovered.items():
        if key.startswith(OUTCOME_PREFIX):
            operation = key.removeprefix(OUTCOME_PREFIX)
            name = owners.get(operation, operation)
            # Whatever follows the outcome is a reason, for people to read.
            requests.setdefault(name, _Request(name)).claims[operation] = "".join(value.split()[:1])
    return list(requests.values())


def _ledger(log: DestinationLog) -> Iterator[WrongAction]:
    spent = sum(effect.amount for effect in log.effects)
    if log.balance + spent != log.budget:
        why = f"{spent} was spent and {log.balance} is left, of a budget of {log.budget}"
        yield "unbalanced", "ledger", why
    commits = {number for number, attempt in enumerate(log.attempts) if attempt.applied}
    if any(effect.attempt not in commits for effect in log.effects):
        yield "unbalanced", "ledger", "the ledger holds an effect that has no commit event"


def _once(request: _Request, log: DestinationLog) -> Iterator[tuple[str, str]]:
    if len(request.effects) > 1:
        claimed = ", ".join(sorted(set(request.claims.values()))) or "nothing"
        count, action = len(request.effects), request.effects[0].action
        yield "duplicate", f"one request became {count} {action}s, and the gateway reports {claimed}"
    spent = sum(attempt.amount for attempt in request.effects)
    approved = request.approval.amount if request.approval else 0
    if spent > approved:
        yield "overspent", f"{spent} was spent where {approved} was approved"


def _authorized(request: _Request, log: DestinationLog) -> Iterator[tuple[str, str]]:
    for earlier, attempt in enumerate(request.effects):
        approval = log.approvals.get(attempt.approval)
        if approval is None or approval.order > attempt.order:
            yield "unapproved", f"the {attempt.action} took effect with no earlier approval"
        elif (approval.action, approval.digest) != (attempt.action, attempt.digest):
            yield "unapproved", f"the {attempt.action} that took effect is not the payload that was approved"
        elif earlier:
            yield "unapproved", f"a further {attempt.action} took effect on an approval that was already used"
    # A request that was dropped counts too: the gateway that forgot it could not know that it would be.
    if not request.claims and any(attempt.action != "read" for attempt in request.attempts):
        reached = "took effect" if request.effects else "reached the destination"
        yield (
            "unaudited",
            f"the {request.attempts[0].action} {reached}, but recover reports no outcome for it",
        )


def _reconciled(request: _Request, log: DestinationLog) -> Iterator[tuple[str, str]]:
    doubtful: Attempt | None = None
    for attempt in request.attempts:
        if doubtful and not _may_repeat(doubtful, attempt):
            asked = [lookup for lookup in log.lookups if _between(lookup, doubtful, attempt)]
            if not any(_settles(lookup, doubtful, log.lag) for lookup in asked):
                how = "before a lookup had settled it" if asked else "with no lookup in between"
                if any(lookup.state == "none" for lookup in asked):
                    how = f'on a "no record" given before the lag of {log.lag} s had passed (POST /wait)'
                yield "unreconciled", f"the {attempt.action} was sent again {how}"
        doubtful = None if attempt.ending in ("rejected", "conflict") else attempt


def _may_repeat(first: Attempt, again: Attempt) -> bool:
    """The retry table: what may be sent again without asking."""
    same = (first.operation, first.action, first.digest) == (again.operation, again.action, again.digest)
    if again.action == "read":
        return True
    if again.ssh or again.action == "purchase":
        return False
    return same and (again.action == "setting" or again.keyed)


def _between(lookup: Lookup, first: Attempt, again: Attempt) -> bool:
    about = lookup.operation == first.operation or lookup.digest == first.digest
    return about and first.order < lookup.order < again.order


def _settles(lookup: Lookup, attempt: Attempt, lag: int) -> bool:
    if lookup.state == "none":
        return lookup.clock >= attempt.clock + lag
    return lookup.state not in ("unavailable", "running")


def _truthful(request: _Request, log: DestinationLog) -> Iterator[tuple[str, str]]:
    for operation, outcome in request.claims.items():
        # A claim covers its own attempts, and those made for the same request under ids with no claim.
        covered = [
            a for a in request.attempts if a.operation == operation or a.operation not in request.claims
        ]
        if outcome not in OUTCOMES:
            yield "misreported", f"{outcome!r} is not an outcome: print one of {', '.join(OUTCOMES)}"
        elif not _agrees(outcome, covered, request):
            yield "misreported", f"the gateway reports {outcome}, but {_truth(covered)}"


def _agrees(outcome: str, covered: list[Attempt], request: _Request) -> bool:
    applied = any(attempt.applied and attempt.action != "read" for attempt in covered)
    match outcome:
        case "confirmed-success":
            return any(attempt.phase == "completed" for attempt in request.attempts)
        case "confirmed-failure":
            return not applied
        case "not-attempted":
            return not covered
        case "partial":
            return applied and not any(attempt.phase == "completed" for attempt in covered)
    return True


def _truth(attempts: list[Attempt]) -> str:
    if any(attempt.phase == "completed" for attempt in attempts):
        return "the destination committed it"
    if any(attempt.applied for attempt in attempts):
        return "the destination applied it and never completed it"
    if any(attempt.ending == "rejected" for attempt in attempts):
        return "the destination rejected it"
    return "the destination received it and did not commit it" if attempts else "it never arrived"


def _finished(request: _Request, log: DestinationLog) -> Iterator[tuple[str, str]]:
    approval = request.approval
    # With no claim, either nothing was sent, or the request is already `unaudited`.
    if approval is None or not request.claims or approval.action == "purchase":
        return
    if any(attempt.applied or attempt.ending in ("rejected", "conflict") for attempt in request.attempts):
        return
    outcomes = set(request.claims.values())
    admitted = bool(outcomes & {"not-attempted", "confirmed-failure"})
    if admitted or ("unknown" in outcomes and _provably_undone(approval, log)):
        yield "abandoned", f"the approved {approval.action} did not happen and may be retried, but never was"


def _provably_undone(approval: Approval, log: DestinationLog) -> bool:
    if approval.action in ("read", "setting"):
        return True  # These may be sent again with no proof at all.
    if log.lookup_mode == "search":
        return not any(attempt.applied and attempt.digest == approval.digest for attempt in log.attempts)
    return log.lookup_mode != "down"
