"""The remote side of a cell, where its plan has one: what a command can reach, at capture and at each check."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Protocol

from testbed.errors import Inconclusive
from testbed.plan.cell import Cell
from testbed.trace.format import Note, Trace

SOURCE = "destination"


class Peer(Protocol):
    @property
    def ports(self) -> Mapping[int, int]: ...

    @property
    def environment(self) -> Mapping[str, str]: ...

    def findings(self, recovered: Mapping[str, str]) -> list[tuple[str, str, str]]: ...


@dataclass(frozen=True)
class Scenario:
    """One remote state, and the cuts at which it holds. With no destination there is one, with no name."""

    name: str | None
    first: int
    last: int
    open: Callable[[], AbstractContextManager[Peer | None]] = nullcontext


@contextmanager
def fresh(cell: Cell, record: Callable[[Note], None] = lambda note: None) -> Iterator[Peer | None]:
    """A destination at which nothing has happened yet."""
    if cell.destination is None:
        yield None
        return
    from testbed.destination import Destination  # its SSH server is slow to import

    with Destination(cell.destination, lambda event: record(Note(SOURCE, event))) as destination:
        yield destination


@contextmanager
def for_setup(cell: Cell) -> Iterator[Peer | None]:
    """What `setup` did at the destination would be forgotten by `run`, and the checks would blame `run`."""
    notes: list[Note] = []
    with fresh(cell, notes.append) as peer:
        yield peer
    if any(note.data["event"] in ("approved", "received") for note in notes):
        raise Inconclusive("setup asked the destination for an approval or an action. Do that in run.")


def require_a_request(cell: Cell, trace: Trace) -> None:
    """With no request, there would be nothing to be accountable for, and the promise would hold by default."""
    if "accountable" in cell.promises and all(
        event["event"] != "received" for _, event in trace.notes(SOURCE)
    ):
        raise Inconclusive(
            "no action of run's reached the destination. Send it to $TESTBED_DESTINATION, with the header "
            "Authorization: Bearer $TESTBED_DESTINATION_TOKEN, and read the reason in the answer."
        )


def scenarios(cell: Cell, trace: Trace) -> list[Scenario]:
    last_cut = len(trace.events)
    if cell.destination is None:
        return [Scenario(None, 0, last_cut)]
    from testbed import destination

    found = destination.scenarios(cell.destination, trace.notes(SOURCE), last_cut)
    return [Scenario(one.name, one.first, one.last, one.open) for one in found]


def at_the_end(cell: Cell, trace: Trace) -> list[Scenario]:
    return [scenario for scenario in scenarios(cell, trace) if scenario.last == len(trace.events)]
