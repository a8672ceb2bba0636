"""Making the real filesystem leave the trees that fail in the model. Only what it then shows is evidence."""

from collections import Counter
from collections.abc import Callable, Hashable
from functools import partial

from testbed.capture import directed
from testbed.capture.schedules import ANY_ORDER
from testbed.crash.allowance import Allowance
from testbed.crash.any_order.suspects import Harm, Suspect, Suspects, harms
from testbed.crash.exploration import Exploration
from testbed.crash.method import CrashResult
from testbed.crash.session import CellSession
from testbed.judge.evidence import Execution
from testbed.syscalls.directions import Directions
from testbed.syscalls.posix_trace import PosixCrashModel

# Of suspects that cannot change the verdict: they may only harm a further key, or break what is not promised.
_MOST_FOR_DETAIL = 12
# After so many, the filesystem is taken to keep that order between those call sites, and the model is narrowed.
_REFUSALS_OF_AN_ORDER = 3


class Director:
    """For one model. A directed execution that shows nothing new is a refusal, and leaves no trace."""

    def __init__(
        self,
        session: CellSession,
        result: CrashResult,
        model: PosixCrashModel,
        first_hand: Callable[[Suspect], Suspect],
        check_again: Callable[[Suspect], None],
    ) -> None:
        self.suspects = Suspects()
        self.refusals = Counter[Hashable]()  # by the order that the filesystem has kept
        self.shown: set[Harm] = set()  # on a real disk, under any schedule
        self.untried: set[Harm] = set()
        self._session = session
        self._result = result
        self._model = model
        self._first_hand = first_hand
        self._check_again = check_again
        self._kept = self._for_detail = 0
        for number in range(len(result.evidence.executions)):
            self.shown |= self._harms_in(number)

    def try_the_suspects(self) -> None:
        for suspect, possible in self.suspects.take():
            if not (wanted := set(possible) - self.shown):
                continue
            if not self._may_change_the_verdict(wanted):
                self._for_detail += 1
                if self._for_detail > _MOST_FOR_DETAIL:
                    self.untried |= wanted
                    continue
            self._session.stopping.check()
            self._try(self._first_hand(suspect), wanted)

    def _may_change_the_verdict(self, wanted: set[Harm]) -> bool:
        kinds = {harm.kind for harm in wanted} - {harm.kind for harm in self.shown}
        return any(kind and self._session.oracle.is_promised(kind) for kind in kinds)

    def _try(self, suspect: Suspect, wanted: set[Harm]) -> None:
        order = suspect.order(self._model), frozenset(harm.kind for harm in wanted)
        if self.refusals[order] >= _REFUSALS_OF_AN_ORDER:
            return
        for directions in suspect.ways(self._model):
            self._direct(directions)
            if wanted <= self.shown:
                return
        self._check_again(suspect)
        self.refusals[order] += 1

    def _direct(self, directions: Directions) -> None:
        session, model, executions = self._session, self._model, self._result.evidence.executions
        name = session.trace_name(ANY_ORDER.name + (f"-{self._kept + 1}" if self._kept else ""))
        session.working(f"{ANY_ORDER.name}, directing the filesystem to a tree that fails")
        source = model.states.calls, model.trace
        cut = session.guest.retrying(
            partial(
                directed.capture, session.guest, model.files_disk, source, directions, session.folder, name
            )
        )
        session.oracle.add_trace(name, session.folder.trace(name), session.prepared.baseline)
        execution = Execution(name, schedule=ANY_ORDER.name, is_directed=True)
        allowance = Allowance(session.cell.crash, share=0)
        Exploration(session, self._result, execution, allowance, cut).run()
        found = self._harms_in(len(executions) - 1)
        if found - self.shown or execution.second_checks or self._result.evidence.nondeterministic:
            self.shown |= found
            self._kept += 1
            return
        executions.pop()
        session.folder.drop_trace(name)
        session.spaces.pop(name, None)

    def _harms_in(self, execution: int) -> set[Harm]:
        oracle, evidence = self._session.oracle, self._result.evidence
        history = oracle.histories[evidence.executions[execution].trace]
        return {harm for harm, _ in harms(history, oracle.anomalies_of(evidence, execution))}
