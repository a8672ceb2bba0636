"""Trying the kills on a spare guest, while the cell's own guest restarts after power cuts.

The spare guest only works ahead. Before it uses or adds to the cell's evidence it waits for the other, so one job and
two find the same violations.
"""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from weakref import WeakValueDictionary

from testbed.base.progress import Progress
from testbed.base.slots import Slots
from testbed.base.together import awaited
from testbed.crash.restart.continuation import Restarts
from testbed.crash.spare_guests import SpareGuests
from testbed.workload.cell_guest import CellGuest

_Part = Callable[[Restarts], None]


class _CalledOff(Exception):
    """The work that comes first has ended with an error."""


class _Ahead(Restarts):
    """Until its turn, it may look into an anomaly that the other guest has found too."""

    def __init__(self, first: Restarts, guest: CellGuest) -> None:
        own = replace(
            first.session,
            guest=guest,
            spares=SpareGuests(guest, Slots()),
            progress=Progress(),
            spaces=WeakValueDictionary(),
        )
        super().__init__(own, first.result, first.explore_a_life)
        self.has_its_turn = threading.Event()
        self.is_called_off = False

    def check(self) -> None:
        if self.is_called_off:
            raise _CalledOff
        super().check()

    def await_the_turn(self) -> None:
        self.has_its_turn.wait()
        self.check()
        self.look_at_the_evidence()


def in_order(restarts: Restarts, first: _Part, second: _Part) -> None:
    """The result is as if `second` had begun after `first`."""
    session = restarts.session
    if not (guest := session.spares.take_idle() or session.spares.add()):
        first(restarts)
        second(restarts)
        return
    try:
        _side_by_side(restarts, first, _Ahead(restarts, guest), second)
    except Exception:
        guest.discard()  # it may have been left in the middle of a step
        raise
    finally:
        session.spares.give_back(guest)


def _side_by_side(restarts: Restarts, first: _Part, ahead: _Ahead, second: _Part) -> None:
    with ThreadPoolExecutor(1, "restart") as thread:
        working = thread.submit(second, ahead)
        try:
            first(restarts)
            ahead.has_its_turn.set()
            restarts.session.working("killing run before its syncs")
            awaited(working, restarts.session.cancellation.check)
        finally:
            ahead.is_called_off = True
            ahead.has_its_turn.set()
