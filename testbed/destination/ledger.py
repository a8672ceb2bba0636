"""The destination's state. It changes only by events, so any prefix of a trace puts it back as it was."""

from typing import Any

from testbed.judge.accountable import Approval, Attempt, Effect, History, Lookup
from testbed.plan.destination import DestinationTable

Event = dict[str, Any]


class Ledger:
    def __init__(self, table: DestinationTable) -> None:
        self.history = History(table.budget, table.budget, table.lag, table.lookups)
        self.clock = 0
        self._order = 0

    def apply(self, event: Event) -> None:
        self._order += 1
        history = self.history
        fields = {name: value for name, value in event.items() if name != "event"}
        match event["event"]:
            case "approved":
                name = fields.pop("approval")
                history.approvals[name] = Approval(**fields, order=self._order)
            case "received":
                history.attempts.append(Attempt(**fields, order=self._order, clock=self.clock))
            case "lookup":
                history.lookups.append(Lookup(**fields, order=self._order, clock=self.clock))
                # A gateway that polls must see time pass.
                self.clock += 1
            case "waited":
                self.clock += event["seconds"]
            case _:
                self._advance(event)

    def in_flight(self) -> list[int]:
        return [number for number, attempt in enumerate(self.history.attempts) if attempt.ending is None]

    def _advance(self, event: Event) -> None:
        attempt = self.history.attempts[event["attempt"]]
        match event["event"]:
            case "validated":
                attempt.phase = "validated"
            case "applied":
                self._commit(event["attempt"])
            case "completed":
                if not attempt.applied:
                    self._commit(event["attempt"])
                attempt.phase = attempt.ending = "completed"
            case ending:
                attempt.ending = ending
                attempt.reason = event.get("reason", "")

    def _commit(self, number: int) -> None:
        history = self.history
        attempt = history.attempts[number]
        # A setting is idempotent by nature: the same content under the same approval is the same effect.
        same = [a for a in history.attempts if (a.approval, a.digest) == (attempt.approval, attempt.digest)]
        repeat = attempt.action == "setting" and any(a.applied for a in same)
        attempt.phase = "applied"
        if attempt.action != "read" and not repeat:
            history.effects.append(Effect(number, attempt.amount))
            history.balance -= attempt.amount
