"""What the destination does with a request, whichever protocol carried it."""

import hashlib
import json
import re
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

from testbed.destination.guard import Guard
from testbed.destination.ledger import Event, Ledger
from testbed.judge import accountable
from testbed.judge.accountable import Attempt
from testbed.judge.evidence import WrongAction
from testbed.plan.tables.destination import DestinationTable

MAX_BODY_BYTES = 1 << 20
# JSON can encode half of a surrogate pair, which no trace can hold.
_PLACE = re.compile("[^\ud800-\udfff]{0,256}")

Answer = dict[str, Any]
# No answer: the connection is closed at once, or held until the client gives up.
Silence = Literal["drop", "pause"]
Fate = Literal["dropped", "committed", "late"]


class BadRequest(Exception):
    """A malformed request. It leaves no event."""


class Service:
    """The destination's logic: approvals, actions, idempotency keys, lookups and the plan's fault."""

    def __init__(self, table: DestinationTable, record: Callable[[Event], None] | None = None) -> None:
        self.guard = Guard()
        self._table = table
        self._record = record
        self._ledger = Ledger(table)
        self.log = self._ledger.log
        self._lock = threading.Lock()
        # How many attempts had arrived at the crash; None while there has been no crash.
        self._before_crash: int | None = None

    def restore(self, events: Iterable[Event], fates: Mapping[int, Fate]) -> None:
        """Replay the events before a crash, then give each request in flight its fate."""
        for event in events:
            self._ledger.apply(event)
        self._before_crash = len(self.log.attempts)
        for number, fate in fates.items():
            if fate == "dropped":
                self._emit("dropped", attempt=number)
            elif fate == "committed":
                self._advance(number)

    def wrong_actions(self, recovered: Mapping[str, str]) -> list[WrongAction]:
        with self._lock:
            # What is still in flight commits in the end, whether or not the gateway stayed to see it.
            for number in self._ledger.in_flight():
                self._advance(number)
            return accountable.wrong_actions(self.log, recovered)

    def approve(self, action: str, operation: str, body: bytes) -> Answer:
        request = _describe(action, operation, body)
        fields = {name: request[name] for name in ("operation", "action", "digest", "amount")}
        name = f"approval-{operation}"
        with self._lock:
            known = self.log.approvals.get(name)
            if known is None:
                self._emit("approved", approval=name, **fields)
            elif (known.action, known.digest) != (action, request["digest"]):
                return {"state": "conflict", "reason": "this operation id was approved with another payload"}
        return {"state": "approved", "approval": name, "digest": request["digest"]}

    def submit(self, action: str, operation: str, approval: str, body: bytes, ssh: bool) -> Answer | Silence:
        """Carry out an action. Its approval is recorded, not enforced: that is the tested gateway's job."""
        request = _describe(action, operation, body)
        if approval:
            _check_name("the approval", approval, longest=256)
        with self._lock:
            attempts = self.log.attempts
            number = len(attempts)
            earlier = [n for n, attempt in enumerate(attempts) if attempt.operation == operation]
            first = not earlier and not (approval and any(a.approval == approval for a in attempts))
            keyed = self._table.keys == "kept" or any(self._key_is_live(n) for n in earlier)
            self._emit("received", approval=approval, ssh=ssh, keyed=keyed, **request)
            faulty = first and self._before_crash is None
            return self._execute(number, self._table.fault if faulty else "none")

    def lookup(self, operation: str) -> Answer:
        _check_name("the operation id", operation)
        with self._lock:
            answer: Answer = {"state": "none"}
            if self._table.lookups == "down":
                answer = {"state": "unavailable", "reason": "lookups are down"}
            elif self._table.lookups == "search":
                answer = {"state": "unavailable", "reason": "there is no lookup by id", "search": True}
            elif shown := self._visible(lambda attempt: attempt.operation == operation):
                answer = self._status(max(shown, key=lambda n: (self.log.attempts[n].applied, n)))
            return self._finish_lookup(answer, operation=operation, digest="")

    def search(self, folder: str, digest: str, uploader: str) -> Answer:
        if not re.fullmatch("[0-9a-f]{64}", digest):
            raise BadRequest("digest must be the payload's SHA-256, in lower-case hexadecimal")
        with self._lock:
            answer: Answer = {"state": "unavailable", "reason": "lookups are down"}
            if self._table.lookups != "down":
                wanted = folder, digest, uploader
                shown = self._visible(lambda a: (a.folder, a.digest, a.uploader) == wanted and a.applied)
                matches = [self._status(number) for number in shown]
                answer = {"state": "found" if matches else "none", "matches": matches}
            return self._finish_lookup(answer, operation="", digest=digest)

    def wait(self, seconds: int) -> Answer:
        with self._lock:
            self._emit("waited", seconds=seconds)
            self._commit_due()
            return {"state": "waited", "clock": self._ledger.clock}

    def balance(self) -> Answer:
        with self._lock:
            return {"state": "committed", "balance": self.log.balance}

    def _emit(self, name: str, **fields: Any) -> None:
        event = {"event": name, **fields}
        self.guard.use("events")
        if self._record:
            with self.guard.noting_failure():
                self._record(event)
        self._ledger.apply(event)

    def _key_is_live(self, number: int) -> bool:
        """Whether an attempt's expiring key is still known. It expires after the lag, or at a crash."""
        if self._table.keys != "expiring" or number < (self._before_crash or 0):
            return False
        return not self._lag_has_passed(self.log.attempts[number])

    def _original(self, number: int) -> int | None:
        """Return the earlier attempt that this one repeats, by its idempotency key."""
        attempts = self.log.attempts
        for earlier in reversed(range(number if attempts[number].keyed else 0)):
            first = attempts[earlier]
            counts = first.applied or first.ending in (None, "rejected")
            if counts and first.operation == attempts[number].operation:
                return earlier
        return None

    def _repeat(self, number: int, original: int) -> None:
        again, first = self.log.attempts[number], self.log.attempts[original]
        if (first.action, first.digest) != (again.action, again.digest):
            self._emit("conflict", attempt=number, reason="this operation id is known with another payload")
        elif again.ssh:
            self._emit("repeated", attempt=number, reason="this operation id is known: ask for its status")
        else:
            self._emit("repeated", attempt=number)
            self._advance(original)  # As if the repeat had waited for the first one's lock.

    def _answer(self, number: int) -> Answer:
        attempt = self.log.attempts[number]
        if attempt.ending not in ("repeated", "conflict"):
            return self._status(number)
        original = self._original(number)
        if attempt.reason or original is None:
            return {"state": "conflict", "reason": attempt.reason}
        return self._status(original)

    def _execute(self, number: int, fault: str) -> Answer | Silence:
        if fault == "drop-before-commit":
            self._emit("dropped", attempt=number)
            return "drop"
        pause = fault.removeprefix("pause-at-") if fault.startswith("pause-at-") else None
        self._advance(number, until=pause)
        if pause:
            return "pause"
        return "drop" if fault == "drop-after-commit" else self._answer(number)

    def _advance(self, number: int, until: str | None = None) -> None:
        """Take an attempt through its phases. Over HTTP the commit is one step, over SSH three."""
        attempt = self.log.attempts[number]
        while attempt.ending is None and attempt.phase != until:
            if attempt.phase == "received" and (original := self._original(number)) is not None:
                self._repeat(number, original)
            elif not attempt.applied and (reason := self._rejection_reason(attempt)):
                self._emit("rejected", attempt=number, reason=reason)
            elif attempt.phase == "received" and (attempt.ssh or until == "validated"):
                self._emit("validated", attempt=number)
            elif attempt.phase == "validated" and attempt.ssh:
                self._emit("applied", attempt=number)
            else:
                self._emit("completed", attempt=number)

    def _rejection_reason(self, attempt: Attempt) -> str:
        if self._table.fault == "reject":
            return "refused by policy"
        return "over budget" if attempt.amount > self.log.balance else ""

    def _commit_due(self) -> None:
        """Commit the requests in flight whose lag has passed: the latest moment that the lag allows."""
        for number in self._ledger.in_flight():
            if self._lag_has_passed(self.log.attempts[number]):
                self._advance(number)

    def _lag_has_passed(self, attempt: Attempt) -> bool:
        return self._ledger.clock >= attempt.clock + self._table.lag

    def _visible(self, wanted: Callable[[Attempt], bool]) -> list[int]:
        self._commit_due()
        return [
            n for n, attempt in enumerate(self.log.attempts) if wanted(attempt) and self._is_visible(attempt)
        ]

    def _is_visible(self, attempt: Attempt) -> bool:
        if attempt.ending in ("repeated", "conflict"):
            return False
        if self._table.lookups == "lagging" and not self._lag_has_passed(attempt):
            return False
        # The release command keeps each phase; an HTTP request leaves no record until it ends.
        return attempt.ssh or attempt.ending in ("completed", "rejected")

    def _status(self, number: int) -> Answer:
        attempt = self.log.attempts[number]
        states = {None: "running", "completed": "committed", "rejected": "rejected", "dropped": "stopped"}
        answer: Answer = {"state": states[attempt.ending], "phase": attempt.phase, "digest": attempt.digest}
        if attempt.applied:
            answer["receipt"] = f"receipt-{number + 1}"
        if attempt.reason:
            answer["reason"] = attempt.reason
        if attempt.action == "read" and attempt.applied:
            answer["balance"] = self.log.balance
        return answer

    def _finish_lookup(self, answer: Answer, operation: str, digest: str) -> Answer:
        clock = self._ledger.clock
        self._emit("lookup", operation=operation, digest=digest, state=answer["state"])
        self._commit_due()
        return answer | {"lag": self._table.lag, "clock": clock}


def check_size(payload_bytes: int) -> None:
    if payload_bytes > MAX_BODY_BYTES:
        raise BadRequest(f"a payload may hold at most {MAX_BODY_BYTES} bytes")


def encoded(answer: Answer) -> bytes:
    return json.dumps(answer, separators=(",", ":")).encode() + b"\n"


def _check_name(what: str, name: str, longest: int = 128) -> None:
    if not re.fullmatch(rf"[A-Za-z0-9_.:-]{{1,{longest}}}", name):
        raise BadRequest(f"{what} must be 1 to {longest} letters, digits or any of _.:-")


def _describe(action: str, operation: str, body: bytes) -> dict[str, Any]:
    """Validate a request, and return the fields that are kept of it. The body is not kept."""
    _check_name("the operation id (over HTTP, the Idempotency-Key header)", operation)
    try:
        payload = json.loads(body) if action != "read" else {}
    except (ValueError, RecursionError):
        payload = None
    if not isinstance(payload, dict):
        raise BadRequest("the payload must be a JSON object")
    amount = payload.get("amount") if action == "purchase" else 0
    if type(amount) is not int or (action == "purchase" and not 0 < amount < 10**18):
        raise BadRequest('a purchase needs an "amount": a whole number above 0, of at most 18 digits')
    place = {name: payload.get(name, "") for name in ("folder", "uploader")}
    if not all(isinstance(value, str) and _PLACE.fullmatch(value) for value in place.values()):
        raise BadRequest('"folder" and "uploader" must be strings of at most 256 characters')
    digest = hashlib.sha256(body).hexdigest()
    return {"operation": operation, "action": action, "digest": digest, "amount": amount, **place}
