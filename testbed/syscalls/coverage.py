"""Which sync covers which effect. docs/explanations.md has the rules."""

from collections import defaultdict
from collections.abc import Callable

from testbed.base.spans import Span
from testbed.syscalls.effects import Attributes, Effect, Resize, Write
from testbed.syscalls.record import RecordedCall


class Coverage:
    """Fills in `Effect.syncs`. It must be told of effects and syncs in the order in which their calls began."""

    def __init__(self) -> None:
        # By the node that must be synced. fdatasync leaves attributes, so they wait apart.
        self._data: dict[int, list[Effect]] = defaultdict(list)
        self._attributes: dict[int, list[Effect]] = defaultdict(list)

    def add(self, effect: Effect) -> None:
        for owner in effect.owners:
            (self._attributes if isinstance(effect, Attributes) else self._data)[owner].append(effect)

    def sync_all(self, sync: RecordedCall, is_reached: Callable[[int], bool]) -> None:
        for node in filter(is_reached, self._data.keys() | self._attributes.keys()):
            self.sync(sync, node, with_attributes=True)

    def sync(self, sync: RecordedCall, node: int, with_attributes: bool, part: Span | None = None) -> None:
        """With a `part`, it covers only the writes within that, and the size."""
        for waiting in (self._data, self._attributes) if with_attributes else (self._data,):
            effects = waiting.pop(node, [])
            for effect in effects:
                # A sync promises nothing for a call that had not returned when it began.
                is_earlier = effect.call.ended < sync.began or effect.call is sync
                is_first = node not in effect.syncs or sync.ended < effect.syncs[node].ended
                if is_earlier and is_first and _is_within(effect, part):
                    effect.syncs[node] = sync
            # While its sync is still running, a later one may return sooner.
            if left := [
                one for one in effects if node not in one.syncs or one.syncs[node].ended > sync.began
            ]:
                waiting[node] = left


def _is_within(effect: Effect, part: Span | None) -> bool:
    if part is None or isinstance(effect, Resize):
        return True
    return (
        isinstance(effect, Write)
        and part[0] <= effect.offset
        and effect.offset + effect.length - 1 <= part[1]
    )
