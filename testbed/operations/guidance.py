"""Which steps of a sequence are worth crashing: those that do something which no crashed step has done.

Each such thing is a feature. A new place or operation is always crashed, and so is a place's first write that can
tear, or that overwrites. The finer features tell apart the ways of reaching known places, since a bug may need a
deleted key, or a second segment. A few steps are taken for those.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass
from itertools import pairwise

from testbed.operations.places import Placed, digest
from testbed.operations.sequences import names
from testbed.operations.steps import Batch
from testbed.operations.watching import Watched
from testbed.plan.cell import Cell
from testbed.syscalls.content import pages_of

_MOST_FOR_PLACES = 24  # steps of one sequence. The next sequence takes up what is left
_MOST_FOR_FINER_FEATURES = 8
_MOST_COUNTED = 3  # calls from one place, pages of one write
_NEAR = 3  # steps on either side
_LATE = 64  # steps. Each execution must run all that comes before a crashed step


@dataclass(frozen=True)
class Features:
    """Those of one step, as digests."""

    basic: frozenset[str]
    finer: frozenset[str]
    shape: str  # its operation, and the set of its places

    @property
    def every(self) -> frozenset[str]:
        return self.basic | self.finer


def features(cell: Cell, steps: Sequence[Watched]) -> list[Features]:
    found: list[Features] = []
    keyed = {name for name, line in (cell.workload.operations or {}).items() if names("KEY", line)}
    by_key: dict[int, tuple[str, ...]] = {}  # the last two operations on each
    for step in steps:
        one = step.operation
        shape = digest(one.name, *sorted(step.places))
        finer = {digest(*parts) for parts in _of_its_calls(step)}
        finer.add(digest("after", found[-1].shape if found else None, shape))
        finer |= {
            digest("past", shape, key == one.key and one.name in keyed, past) for key, past in by_key.items()
        }
        writes = {digest("writes", call.place, _pages(call) > 1, call.overwrites) for call in step.calls}
        found.append(Features(step.places | writes | {digest(one.name)}, frozenset(finer), shape))
        if one.name in keyed:
            by_key[one.key] = (*by_key.get(one.key, ())[-1:], one.name)
    return found


def _of_its_calls(step: Watched) -> Iterator[tuple[object, ...]]:
    for place, count in Counter(one.place for one in step.calls).items():
        yield "times", step.operation.name, place, min(count, _MOST_COUNTED)
    for one in step.calls:
        yield "pages", one.place, min(_pages(one), _MOST_COUNTED)
    by_thread = sorted(step.calls, key=lambda one: one.call.call.thread)
    for first, second in pairwise(by_thread):
        if first.call.call.thread == second.call.call.thread:
            yield "order", first.place, second.place


def _pages(one: Placed) -> int:
    return len(pages_of(one.call.call.offset or 0, len(one.call.data)))


def choose(cell: Cell, steps: Sequence[Features], known: Set[str]) -> list[Batch]:
    """`known` are the features that earlier sequences have crashed."""
    covered, alike, indexes = set(known), Counter(one.shape for one in steps), range(len(steps))

    def worth(index: int) -> float:
        """A step that is rare in its sequence comes before a common one."""
        return len(steps[index].finer - covered) / math.sqrt(alike[steps[index].shape]) / (1 + index / _LATE)

    def taken(most: int, rank: Callable[[int], tuple[float, ...]]) -> list[int]:
        chosen: list[int] = []
        while len(chosen) < most and steps and rank(best := max(indexes, key=rank))[0]:
            chosen.append(best)
            covered.update(steps[best].every)
        return sorted(chosen)

    for_places = taken(_MOST_FOR_PLACES, lambda index: (len(steps[index].basic - covered), worth(index)))
    further = taken(1 if cell.swept else _MOST_FOR_FINER_FEATURES, lambda index: (worth(index),))
    # Restarts and holds take most of the time, so only the steps with a new place get them.
    if cell.swept:  # a fault lasts, so each step after the struck one needs a state of its own
        return [Batch([index], restarts=index in for_places) for index in (*for_places, *further)]
    batches = [Batch(for_places, holds=not cell.crash.restart), Batch(further)]
    if cell.crash.restart:  # last, since a failure that needs none is quicker to find and to shrink
        batches.append(Batch(for_places, restarts=True, holds=True))
    return [one for one in batches if one.indexes]


def around(missed: Set[str], steps: Sequence[Watched], crashed: Set[int]) -> list[Batch]:
    """For places that a crashed step was to reach, and did not. A server's thread may come to them in a nearby step."""
    meant = [index for index in sorted(crashed) if steps[index].places & missed]
    near = (index + offset for index in meant for offset in range(-_NEAR, _NEAR + 1))
    indexes = [index for index in dict.fromkeys(near) if 0 <= index < len(steps)][:_MOST_FOR_PLACES]
    return [Batch(sorted(indexes), holds=True)] if indexes else []


def covered_by(batch: Batch, steps: Sequence[Features]) -> set[str]:
    """A basic feature stays open until it has had the restarts or the holds."""
    is_full = batch.restarts or batch.holds
    return {one for index in batch.indexes for one in (steps[index].every if is_full else steps[index].finer)}
