"""Remote actions. The rules in `judge/accountable.py` ran during the check, since they need the destination's state."""

from collections.abc import Iterator, Sequence

from testbed.base.spans import Span
from testbed.judge.anomaly import Anomaly
from testbed.judge.checkers.checker import Case, Checker
from testbed.judge.evidence import Observation
from testbed.judge.history import History
from testbed.judge.verdict import Doubt, Gate


class Destination(Checker):
    name = "destination"
    promises = {
        "accountable": (
            "duplicate",
            "overspent",
            "unbalanced",
            "unapproved",
            "unaudited",
            "unreconciled",
            "misreported",
            "abandoned",
        )
    }

    @classmethod
    def is_wanted(cls, gate: Gate) -> bool:
        return True

    def anomalies(
        self, history: History, seen: Observation, cuts: Sequence[Span], strict: bool
    ) -> Iterator[Anomaly]:
        for kind, key, account in seen.wrong_actions:
            yield Anomaly(kind, key, cuts, account=account)

    def doubts(self, case: Case) -> Iterator[Doubt]:
        no_crash = case.evidence.baseline.after_run
        if no_crash and no_crash.wrong_actions and "accountable" in self.gate.promises:
            yield Doubt.of(f"with no crash, {no_crash.wrong_actions[0][2]}; yet no crash state showed it.")
