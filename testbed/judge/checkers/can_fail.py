"""A test that cannot fail proves nothing. The package `blind_spots` finds out whether it can."""

from collections.abc import Iterator

from testbed.judge.checkers.checker import Case, Checker
from testbed.judge.verdict import Doubt


class CanFail(Checker):
    name = "can-fail"

    def doubts(self, case: Case) -> Iterator[Doubt]:
        if spots := case.evidence.blind_spots:
            yield Doubt.of("\n".join(spots))
