"""The interface of a checker: one rule by which a cell is judged."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from testbed.base.spans import Span
from testbed.judge.anomaly import Anomaly
from testbed.judge.evidence import Evidence, Observation
from testbed.judge.history import History
from testbed.judge.traits import MethodTraits
from testbed.judge.verdict import Doubt, Gate
from testbed.judge.violations import JudgedViolation


@dataclass(frozen=True)
class Case:
    """All that is known of a cell once its checks are done."""

    evidence: Evidence
    histories: Mapping[str, History]  # by the name of the trace
    violations: Sequence[JudgedViolation]
    describe: Callable[[JudgedViolation], str]


class Checker:
    """A subclass overrides `anomalies`, which can fail a cell, or `doubts`, which can keep it from passing."""

    name: ClassVar[str]
    promises: ClassVar[Mapping[str, tuple[str, ...]]] = {}  # each with the kinds of anomaly that break it
    keys_are_paths: ClassVar[bool] = False  # so the files alone say what a key holds

    def __init__(self, gate: Gate, method: MethodTraits) -> None:
        self.gate = gate
        self.method = method

    @classmethod
    def is_wanted(cls, gate: Gate) -> bool:
        """Whether a cell with this gate lists it."""
        return not cls.promises or any(promise in gate.promises for promise in cls.promises)

    def anomalies(
        self, history: History, seen: Observation, cuts: Sequence[Span], strict: bool
    ) -> Iterable[Anomaly]:
        """What is wrong with one observation, at the crash points that can give it.

        Without `strict`, keys and values that no mark names are allowed: their marks may have been cut off.
        """
        return ()

    def doubts(self, case: Case) -> Iterable[Doubt]:
        """Why the lack of a violation would prove nothing."""
        return ()
