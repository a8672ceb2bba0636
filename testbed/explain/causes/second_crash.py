"""The cause `second-crash`: recovery is not safe to interrupt."""

from testbed.explain.causes.cause import Cause, CauseKind, undecided
from testbed.explain.context import ViolationContext
from testbed.trace import disk_faults

SECOND_CRASH = CauseKind("second-crash")


def second_crash(context: ViolationContext) -> Cause | None:
    """The trace is a recovery's, and no single crash gave the same violation."""
    if not disk_faults.has_power_cut(context.trace.model.trace):
        return None
    if any(located.execution == 0 or located.schedule for located in context.explanation.violation.anomalies):
        return undecided("one crash showed it too, but only a second crash did so twice")
    return Cause(
        SECOND_CRASH,
        "No single crash was seen to do this: the power goes a second time, while the filesystem or recover is "
        "repairing what the first left",
        advice="make recovery safe to interrupt: sync what it has rebuilt before it removes what that came from",
    )
