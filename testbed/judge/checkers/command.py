"""The plan's own `check` must succeed on every crash state."""

from collections.abc import Iterator, Sequence

from testbed.base.spans import Span
from testbed.judge.anomaly import Anomaly
from testbed.judge.checkers.checker import Checker
from testbed.judge.evidence import Observation
from testbed.judge.history import History
from testbed.judge.verdict import Gate


class CheckCommand(Checker):
    name = "check"
    promises = {"intact": ("unrecoverable",)}

    @classmethod
    def is_wanted(cls, gate: Gate) -> bool:
        return True

    def anomalies(
        self, history: History, seen: Observation, cuts: Sequence[Span], strict: bool
    ) -> Iterator[Anomaly]:
        if seen.failed and not seen.failure:
            yield Anomaly("unrecoverable", None, cuts, by_check=True)
