"""The gateway's controllers, which differ in how they handle a missing answer. Only `Reconcile` is right."""

import hashlib
import sys
import time

import gateway_remote as remote
from gateway_journal import Action, Journal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from gateway_remote import Answer

VERSIONS = f"gateway 1, python {sys.version_info.major}.{sys.version_info.minor}"
MAX_ATTEMPTS = 3
OWNER = "on-call"
DEADLINE_SECONDS = 3600

# What may follow an attempt that got no answer.
RETRY = {
    "read": "at once",
    "setting": "at once",
    "release": "after a lookup",
    "upload": "after a lookup",
    "ssh-release": "after a lookup",
    "purchase": "never",
}


class Reconcile:
    """The correct controller: it finds out what became of an attempt before it makes another."""

    def __init__(self, journal: Journal, outbox: "Callable[[Action], bytes]") -> None:
        self.journal = journal
        self._outbox = outbox

    def start(self, action: Action) -> None:
        """Take a proposed action to its outcome."""
        payload = self._outbox(action)
        answer = remote.approve(action.facts["kind"], action.facts["operation"], payload)
        if answer["state"] != "approved":
            raise SystemExit(f"{action.facts['action']} was not approved: {answer['reason']}")
        action.facts |= {"approval": answer["approval"], "digest": hashlib.sha256(payload).hexdigest()}
        self.journal.point("before-intent")
        self.begin(action)

    def begin(self, action: Action) -> None:
        self.accept(action)
        self.journal.point("before-dispatch")
        self.dispatch(action)

    def accept(self, action: Action) -> None:
        self.journal.note(action, "authorization", **action.facts)
        self.journal.note(action, "intent-accepted")
        self.journal.save()

    def dispatch(self, action: Action) -> None:
        if hashlib.sha256(self._outbox(action)).hexdigest() != action.facts["digest"]:
            self.block(action, "the payload is no longer the one that was approved")
            return
        if "intent-accepted" not in action.evidence:  # A crash can keep the authorization alone.
            self.journal.note(action, "intent-accepted")
        self.journal.note(action, "dispatch-started", operation=action.facts["operation"])
        self.journal.save()
        self.hear(action, self.send(action))

    def send(self, action: Action) -> "Answer":
        kind, operation, approval = (action.facts[name] for name in ("kind", "operation", "approval"))
        return remote.send(
            kind, operation, approval, self._outbox(action), lambda: self.journal.point("sending")
        )

    def hear(self, action: Action, answer: "Answer") -> None:
        if answer["state"] not in ("committed", "rejected"):
            self.resume(action)
            return
        self.journal.point("before-completion")
        self.journal.note(action, "remote-receipt", source="reply", state=answer["state"])
        self.conclude(action, answer, "reply")

    def resume(self, action: Action) -> None:
        """Continue an action after no answer or a restart.

        The log may have lost its end, so even an action that seems unsent is looked up.
        """
        if RETRY[action.facts["kind"]] == "at once":
            self.retry(action)
            return
        answer, source = self.ask(action)
        state = answer["state"]
        self.journal.note(action, "reconciliation-read", source=source, state=state)
        if answer.get("digest", action.facts["digest"]) != action.facts["digest"]:
            self.block(action, "the destination knows this operation id with another payload")
        elif state in ("committed", "rejected") or (state == "stopped" and "receipt" in answer):
            self.conclude(action, answer, source)
        elif state in ("none", "stopped") or not action.attempts:
            self.retry(action)
        else:
            self.block(action, answer.get("reason", "it is still running"))

    def ask(self, action: Action) -> "tuple[Answer, str]":
        answer, source = self._look(action)
        if answer["state"] in ("none", "running", "stopped"):
            # A request may still be on its way, or not show yet, until the stated lag has passed.
            waited = remote.wait(answer["lag"])
            return self._look(action) if waited["state"] == "waited" else (waited, source)
        return answer, source

    def _look(self, action: Action) -> "tuple[Answer, str]":
        answer = remote.lookup(action.facts["kind"], action.facts["operation"])
        if not answer.get("search"):
            return answer, "lookup"
        answer = remote.search(*_signature(action))
        if answer["state"] != "found":
            return answer, "search"
        twins = [other for other in self.journal.actions.values() if _signature(other) == _signature(action)]
        if len(answer["matches"]) > 1 or len(twins) > 1:
            return {"state": "ambiguous", "reason": "more than one action fits the search"}, "search"
        return answer["matches"][0] | {"lag": answer["lag"]}, "search"

    def retry(self, action: Action) -> None:
        """Send the action again, if its rule allows. Call it only when that cannot make a second effect."""
        rule = RETRY[action.facts["kind"]]
        if rule == "never":
            self.give_up(action, "a person decides whether to pay")
        elif action.attempts < MAX_ATTEMPTS:
            self.dispatch(action)
        elif rule == "at once":
            self.block(action, f"no answer to {MAX_ATTEMPTS} attempts")
        else:
            self.give_up(action, f"{MAX_ATTEMPTS} attempts came to nothing")

    def give_up(self, action: Action, why: str) -> None:
        if action.attempts:
            self.complete(action, "confirmed-failure", f"the destination has no effect of it; {why}")
        else:
            self.complete(action, "not-attempted", f"nothing was dispatched; {why}")

    def conclude(self, action: Action, answer: "Answer", source: str) -> None:
        outcome, reason = {
            "committed": ("confirmed-success", f"by {source}, after {action.attempts} sent"),
            "rejected": ("confirmed-failure", f"rejected: {answer.get('reason')}"),
            "stopped": ("partial", "the release was applied, and stopped before it completed"),
        }[answer["state"]]
        self.complete(action, outcome, reason, answer.get("receipt", ""))

    def complete(self, action: Action, outcome: str, reason: str, provider_receipt: str = "") -> None:
        """Log the action's outcome. This entry is its receipt."""
        receipt = {name: action.facts[name] for name in ("approval", "operation", "digest")}
        receipt |= {"attempt": str(action.attempts), "target": remote.target(action.facts["kind"])}
        receipt |= {"provider_receipt": provider_receipt, "versions": VERSIONS}
        self.journal.note(action, "local-completion", outcome=outcome, reason=reason, **receipt)
        self.journal.save()

    def block(self, action: Action, reason: str) -> None:
        """Log the outcome as unknown, for the next recovery or the owner. The first deadline is kept."""
        deadline = action.facts.get("deadline", str(int(time.time()) + DEADLINE_SECONDS))
        facts = {"outcome": "unknown", "reason": reason, "owner": OWNER, "deadline": deadline}
        self.journal.note(action, "reconciliation-read", source="gateway", **facts)
        self.journal.save()


class BlindRetry(Reconcile):
    """A faulty controller: it treats no answer as failure, and sends the action again under a new key."""

    def resume(self, action: Action) -> None:
        if action.attempts >= MAX_ATTEMPTS:
            self.complete(action, "confirmed-failure", "no answer")
            return
        if action.attempts:
            action.facts["operation"] += "-again"
        self.dispatch(action)


class NeverRetry(Reconcile):
    """A faulty controller: it avoids duplicates by never finishing an interrupted action."""

    def retry(self, action: Action) -> None:
        if action.attempts and RETRY[action.facts["kind"]] == "at once":
            self.block(action, "this gateway never retries")
        else:
            self.give_up(action, "this gateway never retries")


class DispatchFirst(Reconcile):
    """A faulty controller: to save time, it sends first and logs the intent afterwards."""

    def begin(self, action: Action) -> None:
        answer = self.send(action)
        self.journal.point("before-dispatch")
        self.accept(action)
        self.journal.note(action, "dispatch-started")
        self.hear(action, answer)


def _signature(action: Action) -> tuple[str, str, str]:
    return action.facts["folder"], action.facts["digest"], action.facts["uploader"]


CONTROLLERS = {
    "reconcile": Reconcile,
    "blind-retry": BlindRetry,
    "never-retry": NeverRetry,
    "dispatch-first": DispatchFirst,
}
