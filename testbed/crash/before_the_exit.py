"""For `testbed try`: exploring the crash points at which the command is still running.

A command may change thousands of files. So here the budget limits even the basic states, unless a pass depends on them.
"""

import math
import time

from testbed.crash.exploration import Exploration
from testbed.crash.method import CrashResult
from testbed.crash.session import CellSession
from testbed.results import ScheduleName, fails_cell
from testbed.workload.tree_cache import TreeCache

_SHARE = 0.5  # of the budget, which the states after the exit have had in full


def exploration(
    session: CellSession,
    result: CrashResult,
    trace: str,
    schedule: ScheduleName | None,
    trees: TreeCache | None,
) -> Exploration:
    exit, budget = session.oracle.histories[trace].exit, session.cell.crash.budget_seconds
    assert exit
    stop_at = math.inf if budget is None else time.monotonic() + budget * _SHARE
    return Exploration(session, result, trace, 0, _SHARE, schedule, trees, stop_at, until=exit - 1)


def run(session: CellSession, result: CrashResult, exploration: Exploration) -> None:
    exploration.run()
    is_asked = session.cell.workload.check or session.oracle.is_promised("torn")
    if exploration.was_cut_short and is_asked and not has_failed(session, result):
        exploration.stop_at = math.inf
        exploration.run()


def has_failed(session: CellSession, result: CrashResult) -> bool:
    return any(map(fails_cell, session.oracle.violations(result.evidence)))
