"""The rules, in the order in which they are tried. The first to show a cause decides."""

from collections.abc import Callable

from testbed.explain.causes.by_experiment import by_experiment
from testbed.explain.causes.cause import Cause, undecided
from testbed.explain.causes.error_ignored import error_ignored
from testbed.explain.causes.filesystem import damaged_filesystem
from testbed.explain.causes.second_crash import second_crash
from testbed.explain.context import ViolationContext
from testbed.explain.disk_inspector import Unknown

# These need no experiment: the trace or the calls alone prove what they say.
RULES: list[Callable[[ViolationContext], Cause | None]] = [second_crash, error_ignored, damaged_filesystem]


def diagnose(context: ViolationContext) -> Cause:
    """The cause of a violation. If a rule lacks a fact that it needs, no later rule gets to guess."""
    try:
        return next(filter(None, (rule(context) for rule in RULES)), None) or by_experiment(context)
    except Unknown as reason:
        return undecided(str(reason))
