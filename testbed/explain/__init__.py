"""Why a violation happened."""

from testbed.crash.study import Study
from testbed.judge.verdict import Judgement


def explain(study: Study, judgement: Judgement) -> None:
    """Add to each violation, in place. No verdict depends on it."""
