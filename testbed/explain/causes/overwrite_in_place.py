"""The cause `overwrite-in-place`: the crash fell while the program was replacing a file's contents."""

import math
from collections import Counter
from collections.abc import Iterator

from testbed.base import spans
from testbed.explain import dropped
from testbed.explain.causes.blame import matters
from testbed.explain.causes.cause import Cause, CauseKind
from testbed.explain.causes.rule import Situation, rule
from testbed.explain.causes.sentences import file, left
from testbed.explain.context import ViolationContext
from testbed.syscalls.changes import Change

OVERWRITE_IN_PLACE = CauseKind("overwrite-in-place")


@rule(Situation.CACHE_LOST)
def torn(context: ViolationContext) -> Cause | None:
    """The crash dropped some sectors of an overwrite, and kept others."""
    return _overwritten(context, context.dropped_data)


@rule(Situation.DAMAGED_LATER)
def half_overwritten(context: ViolationContext) -> Cause | None:
    """Nothing was dropped, and the damage begins with a write: the rest of the overwrite was yet to come."""
    event = context.model.trace.events[context.cut - 1] if context.cut else None
    if context.held or not event or not event.writes or not any(c.replaces for c in _in_progress(context)):
        return None
    held = context.inspector.held(context.state, event.sectors(context.model.sector)[: dropped.MAX_LISTED])
    return _overwritten(context, {sector: one.path for sector, one in held.items() if one.path})


@rule(Situation.DAMAGED_LATER | Situation.PROCESS_KILLED)
def rewritten(context: ViolationContext) -> Cause | None:
    """The file was cut short in order to be written anew, and the crash came in between."""
    calls, sure = context.through(context.cut), context.before(context.cut)
    made = [change for change in context.changes.all if change.index < calls]
    sizes = {change.file: change.size for change in made}
    begun = [change for change in made if change.index < context.begun(context.cut)]
    for cut_short in [c for c in begun if c.what == "truncate" and c.replaces and c.synced >= sure][::-1]:
        entry, whole = context.crashed.get(cut_short.path), sizes[cut_short.file]
        if not entry or not cut_short.size <= entry.size < whole or entry.size == cut_short.old_size:
            continue
        if matters(context, cut_short):
            sentence = (
                f"{file(cut_short.path)} was truncated and rewritten in place, and {left(entry.size, whole)}"
            )
            return Cause(OVERWRITE_IN_PLACE, sentence, context.changes.calls[cut_short.index])
    return None


def _overwritten(context: ViolationContext, sectors: dict[int, str]) -> Cause | None:
    """The program is overwriting the file, and on the disk these sectors held it before, too."""
    written = dropped.last_writes(context.model, context.cut, sectors)
    new = {s: path for s, path in sectors.items() if written[s] > context.alignment.last_mark(context.cut)}
    writes = (
        [c for c in _in_progress(context) if c.what == "write" and c.replaces and c.path in new.values()]
        if new
        else []
    )
    if not writes:
        return None
    before = context.inspector.held(context.model.dropped(context.cut), new)
    in_place = Counter(path for sector, path in new.items() if path in before[sector].paths)
    # If these sectors are all that the program is changing in the file, it is wholly old or wholly new.
    in_part = {path for path, count in in_place.items() if _sectors_being_changed(context, path) > count}
    if write := next((change for change in writes if change.path in in_part), None):
        sentence = f"{file(write.path)} was overwritten in place, and the crash left it part old and part new"
        return Cause(OVERWRITE_IN_PLACE, sentence, context.changes.calls[write.index])
    return None


def _sectors_being_changed(context: ViolationContext, path: str) -> float:
    sector, covered = context.model.sector, []
    for change in (c for c in _in_progress(context) if c.path == path and c.what in ("write", "truncate")):
        if change.span is None:
            return math.inf
        covered.append((change.span[0] // sector, change.span[-1] // sector))
    return sum(last - first + 1 for first, last in spans.union(covered))


def _in_progress(context: ViolationContext) -> Iterator[Change]:
    """The changes between the marks on either side of the crash point."""
    first, last = context.before(context.cut), context.through(context.cut)
    return (change for change in context.changes.all if first <= change.index < last)
