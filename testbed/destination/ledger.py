"""The destination's state. Only events change it, so any prefix of a trace can rebuild it."""

from typing import Any

from testbed.judge.accountable import Approval, Attempt, DestinationLog, Effect, Lookup
from testbed.plan.tables.destination import DestinationTable

Event = dict[str, Any]


class Ledger:
    """A destination's approvals, attempts, effects and logical clock, built by applying events in order."""

    def __init__(self, table: DestinationTable) -> None:
        self.log = DestinationLog(table.budget, table.budget, table.lag, table.lookups)
        self.clock = 0
        self._order = 0

    def apply(self, event: Event) -> None:
        self._order += 1
        log = self.log
        fields = {name: value for name, value in event.items() if name != "event"}
        match event["event"]:
            case "approved":
                name = fields.pop("approval")
                log.approvals[name] = Approval(**fields, order=self._order)
            case "received":
                log.attempts.append(Attempt(**fields, order=self._order, clock=self.clock))
            case "lookup":
                log.lookups.append(Lookup(**fields, order=self._order, clock=self.clock))
                # A gateway that polls must see time pass.
                self.clock += 1
            case "waited":
                self.clock += event["seconds"]
            case _:
                self._advance(event)

    def in_flight(self) -> list[int]:
        return [number for number, attempt in enumerate(self.log.attempts) if attempt.ending is None]

    def _advance(self, event: Event) -> None:
        attempt = self.log.attempts[event["attempt"]]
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
        log = self.log
        attempt = log.attempts[number]
        # A setting is idempotent by nature: the same content under the same approval is the same effect.
        same = [a for a in log.attempts if (a.approval, a.digest) == (attempt.approval, attempt.digest)]
        repeat = attempt.action == "setting" and any(a.applied for a in same)
        attempt.phase = "applied"
        if attempt.action != "read" and not repeat:
            log.effects.append(Effect(number, attempt.amount))
            log.balance -= attempt.amount
