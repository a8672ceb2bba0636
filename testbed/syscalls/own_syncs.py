"""What syncs have made durable on a filesystem that syncs one file by itself, and commits nothing else."""

from bisect import bisect_right
from collections.abc import Sequence

from testbed.base.spans import NEVER
from testbed.syscalls.effects import Effect, Naming
from testbed.syscalls.model import CallModel
from testbed.syscalls.record import RecordedCall


class OwnSyncs:
    """A moment is the place in the record at which a sync has returned."""

    def __init__(self, calls: CallModel, syncs_names: bool) -> None:
        self._since = {
            effect: min((sync.ended for sync in effect.syncs.values()), default=NEVER)
            for effect in calls.effects
        }
        syncs: dict[int | None, list[RecordedCall]] = {}
        for sync in (sync for sync in calls.syncs if syncs_names and sync.call.call.syncs):
            syncs.setdefault(sync.node, []).append(sync.call)
        for effect in calls.effects:
            own = syncs.get(effect.node, []) if isinstance(effect, Naming) else []
            if (place := bisect_right(own, effect.call.ended, key=lambda call: call.began)) < len(own):
                self._since[effect] = min(self._since[effect], own[place].ended)
        # A change comes with the earlier ones to the same entry or file, and a name with its directory's.
        later: dict[object, int] = {}
        for effect in reversed(calls.effects):
            causes: list[object] = [effect.node]
            brings = causes
            if isinstance(effect, Naming):
                entries = [entry[:2] for entry in effect.entries]
                causes = [*entries, *[("in", effect.node)] * (effect.verb == "create")]
                brings = [*entries, *(("in", folder) for folder in effect.owners)]
            since = self._since[effect] = min(self._since[effect], *(later.get(one, NEVER) for one in causes))
            for one in brings:
                later[one] = min(since, later.get(one, NEVER))

    def last(self, effects: Sequence[Effect], moment: int) -> int:
        """The number of the last of one entry's or one file's effects that is durable by then; -1 for none."""
        count = bisect_right(effects, moment, key=self._since.__getitem__)
        return effects[count - 1].number if count else -1

    def is_ever_kept(self, effect: Effect) -> bool:
        return self._since[effect] < NEVER
