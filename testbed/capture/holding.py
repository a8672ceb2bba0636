"""Which calls the supervisor is to hold in one execution, and what came of those holds."""

from dataclasses import dataclass, field
from enum import IntEnum

from testbed.syscalls.holds import Hold
from testbed.syscalls.record import Call


class Holds(IntEnum):
    """As in images/supervisor/holds.h."""

    NONE = 0
    SYNCS = 1
    PATIENTLY = 2
    CHANGES = 3


@dataclass(frozen=True)
class Holding:
    """The supervisor's orders."""

    holds: Holds = Holds.NONE
    most_calls: int = 0  # that other threads may make in a row, during the first hold at a site
    sites: frozenset[int] = frozenset()  # the only ones to hold patiently, or the changes not to hold

    @property
    def options(self) -> list[str]:
        return [str(self.holds.value), str(self.most_calls), "".join(f",{site}," for site in self.sites)]


@dataclass
class HoldLog:
    """Follows the holds of one execution. Its sets are of call sites."""

    was_overtaken: bool = False  # during some hold, another thread made a mark or a sync
    has_given_up: bool = False
    held: set[int] = field(default_factory=set)
    # Those whose hold counts. A hold does not if an earlier one has let the other threads run out of work.
    tried: set[int] = field(default_factory=set)
    passed: set[int] = field(default_factory=set)  # changes that were let through, since a thread was held
    among_sleepers: set[int] = field(default_factory=set)
    last_syncs: set[int] = field(default_factory=set)  # of a thread, before a mark or the end
    _open: dict[int, Hold] = field(default_factory=dict)  # by thread, as is the next
    _last_sync: dict[int, int] = field(default_factory=dict)
    _others_ran: bool = False

    def on_hold(self, hold: Hold) -> None:
        if hold.ended:
            self._open.pop(hold.thread, None)
            self.has_given_up |= hold.ended == "gave-up"
            if hold.saw_sleepers:
                self.among_sleepers.add(hold.site)
            return
        self._open[hold.thread] = hold
        self.held.add(hold.site)
        if hold.before != "change":
            self._last_sync[hold.thread] = hold.site
        if not self._others_ran:
            self.tried.add(hold.site)

    def on_call(self, call: Call) -> None:
        is_a_change = call.effect in ("metadata", "contents")
        if self._open and is_a_change:
            self.passed.add(call.site)
        for hold in self._open.values():
            self._others_ran = True
            # After a timeout, a change such as a rename can be what says that the sync is done.
            if call.syncs or (hold.is_patient and is_a_change):
                self._overtake(hold)

    def on_mark(self) -> None:
        self.at_the_end()
        for hold in self._open.values():
            self._overtake(hold)

    def at_the_end(self) -> None:
        self.last_syncs.update(self._last_sync.values())
        self._last_sync.clear()

    def _overtake(self, hold: Hold) -> None:
        self.was_overtaken = self._others_ran = True
        self.tried.add(hold.site)
