"""The rules, in the order in which they are tried. The first to show a cause decides."""

from collections.abc import Callable
from contextlib import suppress

from testbed.explain.causes.after_restart import after_restart
from testbed.explain.causes.by_experiment import by_experiment
from testbed.explain.causes.cause import UNDECIDED, Cause, undecided
from testbed.explain.causes.damaged_sector import damaged_sector
from testbed.explain.causes.failed_sync import failed_sync
from testbed.explain.causes.filesystem import FILESYSTEM, damaged_filesystem
from testbed.explain.causes.no_room import no_room
from testbed.explain.causes.stack import degraded_raid
from testbed.explain.context import ViolationContext
from testbed.explain.disk_inspector import Unknown

# Each is for one kind of trace. Any other gets its cause by experiment.
RULES: list[Callable[[ViolationContext], Cause | None]] = [
    damaged_filesystem,
    no_room,
    failed_sync,
    damaged_sector,
    after_restart,
]


def diagnose(context: ViolationContext) -> Cause:
    """The cause of a violation. If a rule lacks a fact that it needs, no later rule gets to guess."""
    try:
        cause = next(filter(None, (rule(context) for rule in RULES)), None) or by_experiment(context)
    except Unknown as reason:
        cause = undecided(str(reason))
    if cause.kind in (FILESYSTEM, UNDECIDED):
        with suppress(Unknown):
            return degraded_raid(context) or cause
    return cause
