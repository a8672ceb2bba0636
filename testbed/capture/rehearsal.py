"""Running the steps with no crash, to see what `check` and `state` say after each.

One execution serves all steps that leave no process behind. Each other step gets an execution of its own that ends with
it, so that a server which it left running can save its work.
"""

import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from testbed.capture import execution
from testbed.capture.life import Life, Recording, numbered
from testbed.capture.run_line import at_rest, rehearsal_line
from testbed.check.check import Check
from testbed.check.runner import RecoveryRunner
from testbed.disk.crash_state_disk import CrashStateDisk
from testbed.disk.crash_states import CrashState
from testbed.disk.overlay import Overlay
from testbed.judge import baseline, steps
from testbed.judge.evidence import Observation
from testbed.store.cell_folder import CellFolder
from testbed.vm.agent.command import Command
from testbed.workload import remote

_TRACE = "rehearsal"
_SECONDS_APART = 1.1  # so that a state with the time in it is seen to differ


@dataclass(frozen=True)
class _WithRests(Life):
    def lead_up(self, recording: Recording) -> Command:
        return numbered(recording, rehearsal_line(recording.guest.cell, self.first_steps or 0) or ":", life=1)


def rehearse(
    recovery: RecoveryRunner,
    home: CellFolder,
    base: Overlay,
    after_setup: Observation,
    working: Callable[[str], None],
    is_steady: bool,
) -> tuple[str, ...]:
    """Returns what `state` prints before the first step and after each. Raises if the plan is at fault.

    Unless it `is_steady`, as far as is known, each is learned twice.
    """
    workload = recovery.cell.workload
    count = len(workload.steps)
    if not workload.state:
        wanted = range(1, count if workload.check else 0)  # the baseline itself runs them all
        list(_seen_after(recovery, home, base, wanted, working))
        return ()
    first = [after_setup, *_seen_after(recovery, home, base, range(1, count + 1), working)]
    started, states = time.monotonic(), tuple(str(seen.state) for seen in first)
    if problem := baseline.useless_state(first):
        raise problem
    if not is_steady:
        time.sleep(max(0, _SECONDS_APART - (time.monotonic() - started)))
        require_steady(recovery, home, base, states, working)
    return states


def require_steady(
    recovery: RecoveryRunner,
    home: CellFolder,
    base: Overlay,
    states: Sequence[str],
    working: Callable[[str], None],
) -> None:
    """Learn the states a second time, and raise if one differs."""
    again = _seen_after(recovery, home, base, range(len(states)), working)
    for done, (state, seen) in enumerate(zip(states, again, strict=True)):
        if str(seen.state) != state:
            raise baseline.UnsteadyState(steps.moment(done, len(states) - 1), state, str(seen.state))


def _seen_after(
    recovery: RecoveryRunner, home: CellFolder, base: Overlay, wanted: range, working: Callable[[str], None]
) -> Iterator[Observation]:
    count = len(recovery.cell.workload.steps)
    working("the steps, with no crash")
    for done, check in zip(wanted, _checks(recovery, home, base, wanted), strict=True):
        working(f"{steps.moment(done, count)}, with no crash")
        if problem := baseline.failure_problem(seen := recovery.check(check).observation, done, count):
            raise problem
        yield seen


def _checks(recovery: RecoveryRunner, home: CellFolder, base: Overlay, wanted: range) -> Iterator[Check]:
    """One for each of these numbers of steps. It lasts until the next is taken."""
    if not wanted:
        return
    with _executed(recovery, home, base, wanted[-1]) as (folder, at_the_end):
        trace, model = folder.trace(_TRACE), cache(partial(folder.crash_model, _TRACE))
        rests = {mark.key: cut for cut, mark in trace.marks() if mark.verb == "point"}
        scenarios = remote.scenarios(recovery.cell, trace)
        for done in wanted[:-1]:
            if cut := rests.get(at_rest(done)):
                scenario = next(one for one in scenarios if one.first <= cut <= one.last)
                yield Check(CrashStateDisk(model(), CrashState(cut)), scenario, runs_fsck=False)
            else:
                with _executed(recovery, home, base, done) as (_, own):
                    yield own
        yield at_the_end


@contextmanager
def _executed(
    recovery: RecoveryRunner, home: CellFolder, base: Overlay, done: int
) -> Iterator[tuple[CellFolder, Check]]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = home.elsewhere(Path(scratch))
        run = partial(execution.run_to_the_end, recovery.guest, base, folder, _TRACE, None, _WithRests(done))
        final = recovery.guest.retrying(run).recorder.live
        yield folder, Check(final, remote.at_the_end(recovery.cell, folder.trace(_TRACE))[0])
