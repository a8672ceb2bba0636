"""Exploring the model of `any-order`. A tree that fails there is only a suspect, for the director to try."""

from dataclasses import replace
from functools import cache, lru_cache

from testbed.base import spans
from testbed.base.spans import Span
from testbed.check.audit_check import AuditCheck
from testbed.check.check import Checked
from testbed.crash import confirm
from testbed.crash.allowance import Allowance
from testbed.crash.any_order.director import Director
from testbed.crash.any_order.suspects import Harm, Suspect, harms
from testbed.crash.exploration import Exploration
from testbed.crash.method import CrashResult
from testbed.crash.session import CellSession
from testbed.judge.evidence import Execution
from testbed.results import decimal
from testbed.search.explorer import Probe
from testbed.spaces.posix import Posix
from testbed.spaces.space import witness_of
from testbed.spaces.tree_checks import View

# Of a tree that fails in the model and not on a real disk. Only a quick recovery is repeated within a check.
_CHECKS_OF_A_REFUSED_TREE, _RECOVERIES_PER_CHECK = 3, 8
_KEPT_OBSERVATIONS = 16  # with all their harms


class ModelExploration(Exploration):
    """Its execution gets only the observations that are right, so the model itself can fail no cell."""

    def __init__(self, session: CellSession, result: CrashResult, execution: Execution, space: Posix) -> None:
        self.director = Director(session, result, space.model, self._first_hand, self._check_again)
        allowance = Allowance(session.cell.crash, session.budget_share)
        super().__init__(session, result, execution, allowance)
        self._posix = space
        self._harms = lru_cache(_KEPT_OBSERVATIONS)(self._harms_of)
        self._wrong_cuts = cache(self._wrong_cuts_of)
        self._window_of: dict[View, int] = {}
        self._harmful: dict[Harm, list[Span]] = {}

    def _learn(self, probe: Probe, checked: Checked) -> None:
        reads = dict(checked.reads or {})
        cuts = self.states.explorer.cuts_decided_by(probe, reads)
        number = self._result.evidence.number(checked.observation)
        is_wrong = any(spans.intersect(cuts, where) for where in self._wrong_cuts(number).values())
        for harm, where in self._harms(number) if is_wrong else ():
            if harm not in self.director.shown and (both := spans.intersect(cuts, where)):
                assert isinstance(checked.view, View)
                self._window_of.setdefault(checked.view, probe.window)
                self.director.suspects.add(harm, Suspect(checked.view, both[0][0], reads))
                self._harmful.setdefault(harm, []).extend(both)
        super()._learn(probe, checked)

    def _first_hand(self, suspect: Suspect) -> Suspect:
        """Otherwise a difference on the host would be taken for a refusal by the filesystem."""
        if suspect.view.is_first_hand:
            return suspect
        model, probe = self._posix.model, self._probe_of(suspect)
        scenario = self._scenarios[probe.window]
        view = self._posix.checks.own_view(self._session.recovery, model.crashed(probe.state), scenario)
        self.states.coverage.checks += 1
        self.states.compare([(probe, self._result.evidence.number(view.checked.observation))])
        if not suspect.view.is_borrowed:
            return suspect
        # A borrowed view does not tell which parts of the tree the filesystem must be directed to.
        self._window_of.setdefault(view, self._window_of[suspect.view])
        return Suspect(view, suspect.cut, model.read_set(probe.state, view.answers))

    def _check_again(self, suspect: Suspect) -> None:
        """Otherwise a recovery that fails only now and then would be taken for a refusal by the filesystem."""
        if suspect.view.checked.is_erratic or not self.states.infers:
            return
        recovery, probe = self._session.recovery, self._probe_of(suspect)
        times = 1 if self._trees.minds_times else _RECOVERIES_PER_CHECK
        for _ in range(_CHECKS_OF_A_REFUSED_TREE):
            plain = self._plainly(recovery, probe)
            check = AuditCheck(
                plain.disk, plain.scenario, runs_fsck=False, reverses_times=False, most_recoveries=times
            )
            checked = recovery.check(check)
            self.states.coverage.checks += 1
            self._compare(probe, checked)

    def _probe_of(self, suspect: Suspect) -> Probe:
        scenario = self._scenarios[self._window_of[suspect.view]]
        return self._probe(witness_of(suspect.state(self._posix.model), scenario), suspect.cut)

    def _wrong_cuts_of(self, observation: int) -> dict[str | None, list[Span]]:
        """The crash points at which it does harm, by kind. To keep each harm would take the square of the records."""
        found: dict[str | None, list[Span]] = {}
        for harm, cuts in self._harms(observation):
            found.setdefault(harm.kind, []).extend(cuts)
        return {kind: spans.union(cuts) for kind, cuts in found.items()}

    def _harms_of(self, observation: int) -> list[tuple[Harm, list[Span]]]:
        oracle, trace = self._session.oracle, self.states.execution.trace
        anomalies = oracle.anomalies_anywhere(trace, self._result.evidence.observations[observation])
        return list(harms(oracle.histories[trace], anomalies))

    def _search_again(self) -> list[Probe] | None:
        """With no inference, a model has far too many states to check."""
        self.states.infers = self.states.execution.basic_decided = False
        self._confirm(is_complete=False)
        return None

    def _confirm(self, is_complete: bool) -> None:
        self._write_down(is_complete=False)
        with self._session.cancellation.closing():
            self.director.try_the_suspects()
            self._write_down(is_complete)
            confirm.conclude(self._session, self._result)

    def _write_down(self, is_complete: bool) -> None:
        states, director, oracle = self.states, self.director, self._session.oracle
        execution, coverage = states.execution, states.coverage
        states.write_down_states(is_complete)
        observed, execution.observed, execution.cache_kept = execution.observed, [], []
        real_kinds = {harm.kind for harm in director.shown if harm.kind and oracle.is_promised(harm.kind)}
        violating = {}
        for one in observed:
            found = self._wrong_cuts(one.observation)
            wrong = spans.union(span for cuts in found.values() for span in cuts)
            right = spans.subtract([(one.first, one.last)], wrong)
            execution.observed += (replace(one, first=first, last=last) for first, last in right)
            violating[one.observation] = spans.union(
                span for kind, cuts in found.items() if kind in real_kinds for span in cuts
            )
        coverage.violating = decimal(states.explorer.states_giving(violating))
        # A record that the model damages is not durable, as long as no real disk was asked.
        doubtful = (harm for harm in director.untried - director.shown if harm.kind is None)
        if undecided := spans.union(span for harm in doubtful for span in self._harmful[harm]):
            execution.decided = spans.subtract(execution.decided, undecided)
            coverage.exhaustive = False
