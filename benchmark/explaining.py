"""What explanations cost, beside finding the violations."""

import time
from collections.abc import Iterator

from benchmark.rig import Row, prepared
from testbed.crash.registry import method_named
from testbed.explain.explainer import Explainer
from testbed.explain.explanation import Explanation
from testbed.runner import plans

# The ready plans in which some violation has a cause to find.
_PLANS = (
    "quickstart",
    "sqlite",
    "migration",
    "redis",
    "postgresql",
    "ladder",
    "durability-modes",
    "audit-log",
)
_MAX_CELLS = 2  # of each


def explaining() -> Iterator[Row]:
    """Only cells that are expected to fail count: the others have nothing to explain, and would flatter the ratio."""
    for name in _PLANS:
        failing = [cell for cell in plans.load(name).cells if cell.expected == "fail"]
        finding = explained = 0.0
        causes: list[str] = []
        for cell in failing[:: -(-len(failing) // _MAX_CELLS)]:
            started = time.monotonic()
            with prepared(cell) as session:
                found = method_named(cell.crash.method)(session).run()
                violations = session.oracle.judge(found.evidence).violations
                explanations = [
                    Explanation.of(one, found.evidence, found.witness(one.first)) for one in violations
                ]
                finding += (middle := time.monotonic()) - started
                Explainer(session, found).explain(explanations)
                explained += time.monotonic() - middle
            causes += (one.cause.kind.name for one in explanations if one.cause)
        decided = f"{len(causes) - causes.count('undecided')} of {len(causes)} causes decided"
        yield Row(
            f"explaining `{name}`",
            f"{explained:.0f} s, against {finding:.0f} s to find: {explained / finding:.2f}; {decided}",
            "at most 1",
            explained <= finding,
        )
