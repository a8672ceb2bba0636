"""The filesystem's fsck must find no damage after the mount and the unmount."""

from collections.abc import Iterator, Sequence

from testbed.base.spans import Span
from testbed.judge.anomaly import Anomaly
from testbed.judge.checkers.checker import Checker
from testbed.judge.evidence import Observation
from testbed.judge.history import History
from testbed.judge.verdict import Gate


class Fsck(Checker):
    name = "fsck"
    promises = {"clean": ("unclean",)}

    @classmethod
    def is_wanted(cls, gate: Gate) -> bool:
        """fsck is slow, so it runs only where it is promised, or where all is to be reported."""
        return gate.has_disk and ("clean" in gate.promises or not gate.promises)

    def anomalies(
        self, history: History, seen: Observation, cuts: Sequence[Span], strict: bool
    ) -> Iterator[Anomaly]:
        if seen.unclean:
            yield Anomaly("unclean", None, cuts)
