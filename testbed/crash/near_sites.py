"""The basic states that bear on some call sites, for a life that an earlier one stands for everywhere else."""

from bisect import bisect_left
from collections.abc import Hashable, Iterator, Sequence, Set

from testbed.base import spans
from testbed.base.spans import NEVER, Span
from testbed.search.basic import Basic
from testbed.spaces.space import StateSpace
from testbed.syscalls.record import Record


def select(states: Sequence[Basic], space: StateSpace, sites: Set[Hashable]) -> list[Basic]:
    if space.as_a_model():
        return _of_their_changes(states, sites)
    record = space.record()
    assert record
    # A state stands at the last crash point of its epoch, so a span reaches to the end of the epoch in which it ends.
    ends = [*sorted({one.cut for one in states}), NEVER]
    near = spans.union((first, ends[bisect_left(ends, last)]) for first, last in around(record, sites))
    return [one for one in states if spans.intersect([(one.cut, one.cut)], near)]


def _of_their_changes(states: Sequence[Basic], sites: Set[Hashable]) -> list[Basic]:
    """Also those of their epochs as a whole."""
    cuts = {one.cut for one in states if one.site in sites}
    return [one for one in states if one.site in sites or (one.site is None and one.cut in cuts)]


def around(record: Record, sites: Set[Hashable]) -> Iterator[Span]:
    """A real disk's sectors have no call site. So these are the crash points from such a call until a sync returns.

    They begin with the call's hold, during which other threads run ahead of it.
    """
    synced = NEVER
    for one in reversed(record.calls.values()):
        if one.call.syncs and not one.has_failed:
            synced = one.returned.cut + 1 if one.returned else NEVER
        if one.call.place in sites:
            yield one.call.cut, synced
    begun: dict[int, int] = {}  # by thread
    for hold in record.holds:
        if (hold.name, hold.site) not in sites:
            continue
        if hold.ended:
            yield begun.pop(hold.thread, 0), _next_call(record, hold.last_call)
        else:
            last = record.calls.get(hold.last_call)
            begun[hold.thread] = last.call.cut if last else 0
    yield from ((cut, NEVER) for cut in begun.values())


def _next_call(record: Record, after: int) -> int:
    return next((one.call.cut for one in record.calls.values() if one.call.id > after), NEVER)
