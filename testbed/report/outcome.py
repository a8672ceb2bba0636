"""A cell's result, together with the facts that its sentences were made from."""

from collections.abc import Sequence
from dataclasses import dataclass

from testbed.explain.explanation import Explanation
from testbed.judge.evidence import Evidence
from testbed.judge.oracle import Oracle
from testbed.judge.verdict import Judgement
from testbed.results import CellResult


@dataclass(frozen=True)
class CellOutcome:
    """A cell's result and its facts, for a front end such as `testbed try`."""

    result: CellResult
    oracle: Oracle
    evidence: Evidence
    judgement: Judgement
    explanations: Sequence[Explanation] = ()  # one for each of the result's violations
