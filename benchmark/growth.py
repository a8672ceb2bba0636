"""How the default test grows with a workload, and how many recoveries it takes for a cell's trees."""

from collections.abc import Callable, Iterator
from unittest import mock

from benchmark.rig import Row, command, prepared
from testbed.check import after_crash
from testbed.check.tree_cache import TreeCache
from testbed.crash.replay import Replay
from testbed.runner import plans

_MOST_TIME, _MOST_MEMORY, _MOST_RECOVERIES = 15, 3, 1.25


def records() -> Iterator[Row]:
    yield _row("records", 100, lambda count: f'workload.journal = "append-log"\nmatrix.records = {count}\n')


def steps() -> Iterator[Row]:
    def plan(count: int) -> str:
        run = [f"cp f new; echo {number} >> new; sync new; mv new f; sync ." for number in range(count)]
        return f'[workload]\nsetup = ": > f"\nrun = {run}\nstate = "cat f"\n'

    yield _row("steps", 10, plan)


def recoveries() -> Iterator[Row]:
    """Of the first life. A restart must run recovery again, to go on from it."""
    cell = plans.load("sqlite", ["filesystem=ext4", "mode=delete-extra"]).cells[0]
    with (
        prepared(
            cell.model_copy(update={"crash": cell.crash.model_copy(update={"restart": False})})
        ) as session,
        mock.patch.object(after_crash, "run_all", wraps=after_crash.run_all) as ran,
        mock.patch.object(TreeCache, "add", autospec=True, side_effect=TreeCache.add) as added,
    ):
        audited = Replay(session).run().coverage.audited
    trees = len({call.args[2].files for call in added.call_args_list})
    yield Row(
        "recoveries of SQLite `delete-extra`, against its distinct trees",
        f"{ran.call_count / trees:.2f} ({ran.call_count} for {trees}, of which {audited} are the audit)",
        f"at most {_MOST_RECOVERIES}",
        ran.call_count / trees <= _MOST_RECOVERIES,
    )


def _row(what: str, count: int, plan: Callable[[int], str]) -> Row:
    few, many = command(plan(count)), command(plan(10 * count))
    time, memory = many.seconds / few.seconds, many.peak_bytes / few.peak_bytes
    return Row(
        f"{10 * count:,} {what} against {count}",
        f"{time:.1f} times as long ({few.seconds:.0f} s to {many.seconds:.0f} s), {memory:.1f} times the memory",
        f"at most {_MOST_TIME} and {_MOST_MEMORY}",
        time <= _MOST_TIME and memory <= _MOST_MEMORY,
    )
