"""Running the steps with no crash, to see what `check` and `state` say after each.

Each step gets an execution of its own that ends with it, so that a server which it left running can save its work.
"""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from testbed.capture import execution
from testbed.capture.life import Life
from testbed.check.check import Check
from testbed.check.runner import RecoveryRunner
from testbed.disk.overlay import Overlay
from testbed.judge import baseline, steps
from testbed.judge.evidence import Observation
from testbed.store.cell_folder import CellFolder
from testbed.workload import remote

_TRACE = "rehearsal"
_SECONDS_APART = 1.1  # so that a state with the time in it is seen to differ


def rehearse(
    recovery: RecoveryRunner, base: Overlay, after_setup: Observation, working: Callable[[str], None]
) -> tuple[str, ...]:
    """Returns what `state` prints before the first step and after each. Raises if the plan is at fault."""
    workload = recovery.cell.workload
    count = len(workload.steps)

    def seen_after(done: int) -> Observation:
        working(f"{steps.moment(done, count)}, with no crash")
        seen = recovery.guest.retrying(partial(_seen_after, recovery, base, done))
        if problem := baseline.failure_problem(seen, done, count):
            raise problem
        return seen

    if not workload.state:
        for done in range(1, count if workload.check else 0):  # the baseline itself runs them all
            seen_after(done)
        return ()
    first, started = [after_setup, *map(seen_after, range(1, count + 1))], time.monotonic()
    if problem := baseline.useless_state(first):
        raise problem
    time.sleep(max(0, _SECONDS_APART - (time.monotonic() - started)))
    for done, seen in enumerate(first):
        if (again := seen_after(done)).state != seen.state:
            raise baseline.UnsteadyState(steps.moment(done, count), str(seen.state), str(again.state))
    return tuple(str(seen.state) for seen in first)


def _seen_after(recovery: RecoveryRunner, base: Overlay, done: int) -> Observation:
    with tempfile.TemporaryDirectory() as scratch:
        folder = CellFolder(Path(scratch))
        captured = execution.run_to_the_end(recovery.guest, base, folder, _TRACE, None, Life(done))
        scenario = remote.at_the_end(recovery.cell, folder.trace(_TRACE))[0]
        return recovery.check(Check(captured.recorder.live, scenario)).observation
