"""The order in which a sweep tries its places, and what it keeps of each."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path
from random import Random
from typing import Generic, TypeVar

from testbed.base import text
from testbed.capture.life import Life
from testbed.crash import confirm
from testbed.crash.allowance import Allowance
from testbed.crash.method import CrashResult
from testbed.crash.restart import adoption
from testbed.crash.restart.continuation import Restarts
from testbed.crash.session import CellSession
from testbed.crash.sweep.audit import SweepAudit
from testbed.faults.fault import SweptFault
from testbed.results import PlaceGroup, Sweep
from testbed.store.cell_folder import BASELINE_TRACE, CellFolder

T = TypeVar("T")

_SEEDED = 2  # basic places of a group, beside its first and its last
_STEPS_BACK = (0, 1, 3)  # from a basic place that was not reached
_BUDGET_SHARE = 0.02  # for the crash states of each execution, beyond the basic ones


class NotReached(Exception):
    """The program did not come to this place again."""


class NotJudged(Exception):
    """The fault has struck, and what came of it is not known. The message is part of a sentence."""


@dataclass(eq=False)
class Group(Generic[T]):
    """Places that are alike, in the order in which the program comes to them."""

    result: PlaceGroup
    places: Sequence[T]
    is_basic: bool = True  # otherwise another group stands for it
    tried: set[int] = field(default_factory=set)


class Sweeping:
    """The sweep of one cell."""

    def __init__(self, restarts: Restarts, fault: SweptFault, sweep: Sweep) -> None:
        self.restarts = restarts
        self.session = restarts.session
        self.result = restarts.result
        self.sweep = sweep
        self.audit = SweepAudit(self.session, self.result)
        self._fault = fault

    def leave_out(self, why: str) -> None:
        """`why` is one or more sentences."""
        self.sweep.left_out = self.sweep.left_out or why

    def run(
        self,
        groups: Sequence[Group[T]],
        strike: Callable[[Group[T], T], bool],
        after_the_basic: Callable[[], None] = lambda: None,
    ) -> None:
        """`strike` tries one place, and returns whether a promise was broken."""
        self.sweep.groups = [group.result for group in groups]
        if not groups:
            self.leave_out(self._fault.no_place)
        basic, further = self._order(groups)
        for number, (group, place) in enumerate(basic, 1):
            self.restarts.announce(f"{self._fault.key}, place {number} of {len(basic)}")
            self._try(group, place, strike)
        self._insist(basic, strike)
        after_the_basic()
        allowance = Allowance(self.session.cell.crash)
        with allowance.running():
            for group, place in further:
                if allowance.is_used_up or self.session.oracle.has_failed(self.result.evidence):
                    break
                self.restarts.announce(f"{self._fault.key}, further places: {self.sweep.tried} tried")
                self._try(group, place, strike)
                allowance.count_a_check()
        self.audit.run()

    def _order(
        self, groups: Sequence[Group[T]]
    ) -> tuple[list[tuple[Group[T], int]], list[tuple[Group[T], int]]]:
        """One place of each group, and then the next of each. The last comes first, since it has the most to lose."""
        cell = self.session.cell
        random, turns = Random(f"places {cell.crash.seed}"), []
        for group in groups:
            last = len(group.places) - 1
            order = dict.fromkeys([last, 0, *random.sample(range(last + 1), last + 1)])
            turns.append([(rank, group, place) for rank, place in enumerate(order)])
        basic, further = list[tuple[Group[T], int]](), list[tuple[Group[T], int]]()
        for rank, group, place in filter(None, (one for turn in zip_longest(*turns) for one in turn)):
            is_basic = cell.coverage == "basic" and group.is_basic and rank < 2 + _SEEDED
            (basic if is_basic or cell.coverage == "exhaustive" else further).append((group, place))
        return basic, further

    def _insist(self, basic: Sequence[tuple[Group[T], int]], strike: Callable[[Group[T], T], bool]) -> None:
        """A run may make fewer calls than the baseline did. Then an earlier place is the last that it has."""
        for group, place in basic:
            for other in self._stand_ins(group, place):
                self._try(group, other, strike)
                if other in group.tried:
                    break
        missed = [group for group, place in basic if place not in group.tried]
        for group in dict.fromkeys(missed):
            said = f"run did not come to {group.result.what} again"
            if not group.tried or self.session.cell.coverage == "exhaustive":
                self.leave_out(f"{said}. Have it make the same calls each time.")
            elif group.result.not_reached:
                self.result.notes.append(
                    f"At {missed.count(group)} of the basic places, {said}. "
                    f"The fault was tried at {text.plural(len(group.tried), 'other call')} from that site."
                )

    def _stand_ins(self, group: Group[T], place: int) -> list[int]:
        """The place itself once more, and then ever earlier ones, down to the first."""
        if place in group.tried:
            return []
        return [max(0, place - back) for back in _STEPS_BACK] + [place // 2, 0]

    def _try(self, group: Group[T], place: int, strike: Callable[[Group[T], T], bool]) -> None:
        if place in group.tried or self.result.evidence.nondeterministic:
            return
        self.restarts.check()
        try:
            group.result.violating += strike(group, group.places[place])
        except NotReached:
            group.result.not_reached += 1
        except NotJudged as problem:
            self.leave_out(f"at {group.result.what}, {problem}.")
        else:
            group.tried.add(place)
            group.result.tried += 1

    @contextmanager
    def scratch(self) -> Iterator[CellFolder]:
        """For the trace of one execution."""
        with tempfile.TemporaryDirectory() as scratch:
            yield self.session.folder.elsewhere(Path(scratch))

    def session_of(self, life: Life, folder: CellFolder) -> CellSession:
        """The same cell, with this execution in the place of the baseline. It reports only what is news."""
        session = self.session
        oracle = session.oracle.for_a_later_life()
        oracle.add_trace(BASELINE_TRACE, folder.trace(BASELINE_TRACE), session.prepared.baseline)
        share = 1 if session.cell.coverage == "sample" else _BUDGET_SHARE
        return self.restarts.session_with(life, folder, oracle, session.prepared, share)

    def adopt(self, own: CellSession, found: CrashResult) -> None:
        if own.oracle.violations(found.evidence):
            adoption.adopt(self.session, self.result, (own, found), None, None)
            self.restarts.look_at_the_evidence()
            confirm.conclude(self.session, self.result)
