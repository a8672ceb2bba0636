"""Why a violation happened. Importing this package loads nothing of guests, so reports can read `calls`."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from testbed.crash.session import Study
    from testbed.judge.verdict import Judgement


def explain(study: "Study", judgement: "Judgement") -> None:
    """Add to each violation, in place. No verdict depends on it."""
    from testbed.explain.explainer import Inquiry

    Inquiry(study, judgement).run()
