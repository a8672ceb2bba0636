"""Whether the volume that a violation is about got the flushes that its syncs asked for."""

from testbed.explain.context import ViolationContext
from testbed.syscalls.effects import Effect
from testbed.syscalls.missing import Missing
from testbed.syscalls.record import RecordedCall


class Flushes:
    """For the volume of what is `missing`; or else for those from which the crash drops sectors; or else for all."""

    def __init__(self, context: ViolationContext, missing: Missing | None) -> None:
        self._context = context
        self._trace = trace = context.trace.model.trace
        volumes, layout = context.cell.volumes, trace.layout
        if missing and (node := context.comparison.expected.nodes.get(missing.node)):
            self._numbers = [node.volume]
        else:
            sectors = context.state.changes if layout.devices else {}
            dropping = {layout.devices[layout.number_at(one * trace.sector)].volume for one in sectors}
            self._numbers = sorted(dropping or range(len(volumes)))
        self.volumes = [volumes[number] for number in self._numbers]

    @property
    def no_barrier_option(self) -> str | None:
        return next(filter(None, (volume.filesystem.no_barrier_option for volume in self.volumes)), None)

    @property
    def are_defeated(self) -> bool:
        """The crash drops sectors, and the filesystem sends no flushes or the disk ignores them."""
        return bool(self._context.held and (self.no_barrier_option or self._context.ignores_flushes))

    @property
    def stack(self) -> str | None:
        """In words, if there is one."""
        return next((one.filesystem.label for one in self.volumes if one.filesystem.stack), None)

    @property
    def are_dropped_by_the_stack(self) -> bool:
        """The program syncs there, and the trace has no flush at all."""
        if not (self._context.held and self.stack and (record := self._context.trace.space.record())):
            return False
        synced = {one.call.volume for one in record.calls.values() if one.call.syncs}
        starts = [self._trace.layout.bytes_of(number).start for number in self._numbers]
        has_any = any(event.flushes(start) for event in self._trace.events for start in starts)
        return not has_any and not synced.isdisjoint([None, *self._numbers])

    def was_sent(self, change: Effect, sync: RecordedCall) -> bool:
        assert sync.returned
        events = self._trace.events[change.call.call.cut : sync.returned.cut]
        own = self._trace.layout.bytes_of(change.volume)
        return any(event.flushes(own.start) or (event.fua and event.offset in own) for event in events)
