"""The remote side of a cell, where its plan has one: what a command can reach, at capture and at each check."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

from testbed.base import spans
from testbed.base.spans import Span
from testbed.errors import Inconclusive
from testbed.judge.evidence import WrongAction
from testbed.plan.cell import Cell
from testbed.trace import restart
from testbed.trace.format import Note, Trace

SOURCE = "destination"


class Peer(Protocol):
    """A running destination, as a command and a check see it."""

    @property
    def ports(self) -> Mapping[int, int]: ...

    @property
    def environment(self) -> Mapping[str, str]: ...

    def wrong_actions(self, recovered: Mapping[str, str]) -> list[WrongAction]: ...


@dataclass(frozen=True)
class Scenario:
    """One remote state, and the crash points at which it holds. With no destination there is one, unnamed."""

    name: str | None
    first: int
    last: int
    open: Callable[[], AbstractContextManager[Peer | None]] = nullcontext
    # The same, for an execution that goes on from there. Its argument gets a note for each further event.
    resume: Callable[[Callable[[Note], None]], AbstractContextManager[Peer | None]] = lambda record: (
        nullcontext()
    )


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
    """A destination that `setup` may only read: `run` starts with a new one, and would be blamed for the rest."""
    notes: list[Note] = []
    with fresh(cell, notes.append) as peer:
        yield peer
    if any(note.data["event"] in ("approved", "received") for note in notes):
        raise Inconclusive("setup asked the destination for an approval or an action. Do that in run.")


def requests(trace: Trace) -> list[int]:
    """The crash points at which the destination has just received one."""
    return [cut for cut, note in trace.notes(SOURCE) if note["event"] == "received"]


def require_a_request(cell: Cell, trace: Trace) -> None:
    """Refuse a trace in which no request reached the destination: `accountable` would hold by default."""
    if restart.of(trace):
        return
    if "accountable" in cell.promises and not requests(trace):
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

    def resume(
        one: destination.Scenario, record: Callable[[Note], None]
    ) -> AbstractContextManager[Peer | None]:
        return one.open(lambda event: record(Note(SOURCE, event)))

    return [Scenario(one.name, one.first, one.last, one.open, partial(resume, one)) for one in found]


def scenario_named(cell: Cell, trace: Trace, name: str | None) -> Scenario:
    return next(scenario for scenario in scenarios(cell, trace) if scenario.name == name)


def at_the_restart(cell: Cell, trace: Trace, first_crash: restart.Restart) -> Scenario:
    """For a trace that begins with the notes of the first life: the scenario in which that one crashed."""
    found = (one for one in scenarios(cell, trace) if one.first <= first_crash.at)
    return next(one for one in found if one.name == first_crash.scenario)


def within(whole: Sequence[Scenario], cuts: Sequence[Span]) -> list[Scenario]:
    """Each scenario once for each stretch of these crash points that it has."""
    return [
        replace(one, first=first, last=last)
        for one in whole
        for first, last in spans.intersect([(one.first, one.last)], cuts)
    ]


def at_the_end(cell: Cell, trace: Trace) -> list[Scenario]:
    """The scenarios of a trace's last crash point."""
    return [scenario for scenario in scenarios(cell, trace) if scenario.last == len(trace.events)]
