"""The further guests that a cell gets while jobs are spare. They last until the cell's crashes are done."""

from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from typing import Self

from testbed.base.slots import Slots
from testbed.vm.agent.command import Command
from testbed.workload.cell_guest import CellGuest

_WARM_UP = "python3 -S -c pass"
_WARM_UP_SECONDS = 60


class SpareGuests:
    """A cell's further guests. They are kept, since an emulator is slow over code that is new to it."""

    def __init__(self, first: CellGuest, slots: Slots) -> None:
        self.slots = slots
        self._first = first
        self._idle: list[CellGuest] = []
        self._warming: Future[CellGuest] | None = None
        self._closing = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._idle.clear()
        self._closing.close()

    def warm_one_up(self) -> None:
        """Start a guest in the background, to be ready when the first has recorded the workload."""
        if guest := self.add():
            self._warming = self._closing.enter_context(ThreadPoolExecutor(1)).submit(_warmed, guest)

    def take_idle(self) -> CellGuest | None:
        """A guest that has been started already."""
        if self._warming and self._warming.done():
            warming, self._warming = self._warming, None
            return warming.result()
        return self._idle.pop() if self._idle else None

    def add(self) -> CellGuest | None:
        if not self.slots.take_spare():
            return None
        self._closing.callback(self.slots.release)
        return self._closing.enter_context(self._first.another())

    def give_back(self, guest: CellGuest) -> None:
        self._idle.append(guest)


def _warmed(guest: CellGuest) -> CellGuest:
    """Take the steps of a check, on an empty filesystem. Whatever fails here will fail again in a real check."""
    try:
        machine = guest.current
        machine.stack.insert(guest.launcher.formatted(machine))
        machine.stack.mount()
        running = machine.start(Command(_WARM_UP, is_our_own=True))
        running.wait(_WARM_UP_SECONDS)
        running.end(kill=True)
        machine.stack.release()
    except Exception:
        guest.discard()
    return guest
