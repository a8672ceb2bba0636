"""One check speaks for another only if the same files give the same result each time."""

from collections.abc import Iterator

from testbed.judge.checkers.checker import Case, Checker
from testbed.judge.verdict import Doubt


class Repeatable(Checker):
    name = "repeatable"

    def doubts(self, case: Case) -> Iterator[Doubt]:
        if case.evidence.nondeterministic:
            yield Doubt.of(
                "recovery is not deterministic: it gave different results on the same files, so no check speaks for "
                "the next. Make what recover prints depend on /data alone, or raise its timeout."
            )
        if once := next((one for one in case.violations if one.promised and not one.confirmed), None):
            yield Doubt.of(
                f"a violation did not repeat in a fresh guest: {case.describe(once)}. "
                "Make recover depend on /data alone, or raise its timeout."
            )
