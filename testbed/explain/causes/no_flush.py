"""The cause `no-flush`: the program synced, but no flush reached the disk."""

from bisect import bisect_left

from testbed.explain.causes.cause import Cause, CauseKind
from testbed.explain.causes.rule import Situation, rule
from testbed.explain.causes.sentences import file
from testbed.explain.context import ViolationContext
from testbed.explain.disk_inspector import Unknown

NO_FLUSH = CauseKind("no-flush")


@rule(Situation.FILESYSTEM_DAMAGED | Situation.CACHE_LOST)
def no_flush(context: ViolationContext) -> Cause | None:
    """A sync had work to do, and in all the time from the mark before it to the mark after, no flush came."""
    if not context.explanation.dropped or isinstance(context.traced, Unknown):
        return None
    paths, calls = set(context.dropped_data.values()), context.changes.calls
    stretches = context.alignment.flushless(context.explanation.dropped[0].cut, context.cut)
    made = context.changes.syncs
    syncs = [
        calls[i]
        for first, last in stretches
        for i in made[bisect_left(made, first) : bisect_left(made, last)]
    ]
    if not syncs:
        return None
    call = next((call for call in syncs if call.path in paths), syncs[0])
    how = "a synchronous write" if "write" in call.name else call.name
    synced = f"{file(call.path)} was synced with {how}" if call.path else f"The program called {call.name}"
    if context.cell.disk.ignore_flushes:
        return Cause(NO_FLUSH, f"{synced}, but the disk ignores flushes", call)
    option = context.cell.filesystem.no_barrier_option
    why = f": the filesystem is mounted with {option}" if option else ""
    return Cause(NO_FLUSH, f"{synced}, but no flush reached the disk{why}", call)
