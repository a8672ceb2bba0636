"""The oracle's rules for `testbed try`, whose records are the paths that a command changed.

Once the command has exited, each path must be new. At any time, it should be either old or new. A path that exists
neither before nor after the command is litter. It matters only if it can come back after the exit.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence

from testbed.base import spans
from testbed.base.spans import Span
from testbed.judge import records
from testbed.judge.anomaly import PROMISE_OF, Anomaly
from testbed.judge.evidence import Evidence, Observation
from testbed.judge.history import History


def anomalies(history: History, seen: Observation, cuts: Sequence[Span], exit: int) -> Iterator[Anomaly]:
    if seen.failure and not history.asks_of_the_exit:
        yield Anomaly(seen.failure, None, cuts)
        return
    if after_the_exit := spans.intersect(cuts, [(exit, history.last_cut)]):
        yield from records.anomalies(history, seen, after_the_exit)
    if seen.failure:
        yield Anomaly("torn", None, cuts)
        return
    held = seen.values
    for key, versions in history.by_key.items():
        if held.get(key) not in (versions[0].value, versions[-1].value):
            yield Anomaly("torn", key, cuts, held.get(key))


def is_promised(kind: str, promises: Collection[str]) -> bool:
    """Whatever is wrong with a path at the exit makes it unsafe, and says nothing of the other questions."""
    return PROMISE_OF["lost" if kind in ("corrupt", "phantom") else kind] in promises


def litter(histories: Mapping[str, History], evidence: Evidence) -> set[str]:
    """The paths that some crash state has, and that its execution has neither before nor after the command."""
    return {
        key
        for execution in evidence.executions
        for number in {one.observation for one in execution.observed}
        for key, _ in evidence.observations[number].records
        if key not in histories[execution.trace].by_key
    }
