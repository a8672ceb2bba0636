"""Exploring one trace: its basic states, then others within the allowance, then an audit of what was inferred."""

import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from itertools import takewhile

from testbed.base import spans
from testbed.check.check import Check, Checked
from testbed.check.runner import RecoveryRunner
from testbed.check.tree_cache import TreeCache
from testbed.crash import confirm, forecast
from testbed.crash.allowance import Allowance
from testbed.crash.audit import AuditSample
from testbed.crash.check_pool import CheckPool
from testbed.crash.crash_points import scope
from testbed.crash.decided_states import DecidedStates, Mismatch
from testbed.crash.method import CrashResult, Recovered
from testbed.crash.session import CellSession
from testbed.errors import DeadlinePassed
from testbed.judge.evidence import Execution
from testbed.judge.violations import LocatedAnomaly
from testbed.results import Coverage, Witness
from testbed.search.basic import Basic, Kind
from testbed.search.explorer import Probe
from testbed.spaces.space import StateSpace, state_of, witness_of
from testbed.workload import remote

Status = Callable[[Probe], tuple[str, float]]  # what is being done, and the share of the work that is done

# The tree that it aims at is among the first few. Only a write that passes the page cache must be lost from the disk's.
_STATES_OF_A_DIRECTED_EXECUTION = 20
_CLOSING_CHECKS = 10  # about as many as the audit and the confirmations take


class _TimeIsShort(Exception):
    """A violation has been seen, and is to be confirmed before any further state is checked."""


class Exploration:
    """Explores the crash points of an execution that lie in the cell's scope; or with `only`, that one."""

    def __init__(
        self,
        session: CellSession,
        result: CrashResult,
        execution: Execution,
        allowance: Allowance,
        trees: TreeCache,
        only: int | None = None,
    ) -> None:
        self.space = session.space(execution.trace)
        self._session = session
        self._result = result
        self._allowance = allowance
        self._trees = trees
        self._searched: list[tuple[Probe, int]] = []
        cell, trace = session.cell, self.space.model.trace
        cuts = scope(cell.crash.after, trace) if only is None else [(only, only)]
        self._scenarios = [
            replace(one, first=first, last=last)
            for one in remote.scenarios(cell, trace)
            for first, last in spans.intersect([(one.first, one.last)], cuts)
        ]
        windows = [(one.first, one.last) for one in self._scenarios]
        self.states = DecidedStates(result.evidence, execution, self.space.model, windows, cell.crash.seed)
        first_ack = next((cut for cut, mark in trace.marks() if mark.verb == "ack"), 0)
        self._audit_sample = AuditSample(self.states.explorer, first_ack, cell.crash.seed, result.audited)

    def run(self) -> None:
        """Afterwards each violation has had its second check, and the result has the counts."""
        suspects: list[Probe] | None = []
        try:
            while suspects is not None:
                try:
                    if self._search_and_confirm(suspects):
                        return
                except Mismatch:
                    suspects = self._search_again()
        except BaseException:
            self._write_down(is_audited=False)
            raise
        finally:
            self._count()

    def recovered(self) -> list[Recovered]:
        """The states of the search on which `recover` has run."""
        trace, seen = self.states.execution.trace, self._result.evidence.observations
        return [
            Recovered(trace, probe.state, probe.cut, self._scenarios[probe.window], seen[number])
            for probe, number in self._searched
        ]

    def _search_again(self) -> list[Probe] | None:
        """After two checks have disagreed. Returns the states to check first, or None to give up."""
        return self.states.discard_inference(self._session.oracle)

    def _write_down(self, is_audited: bool) -> None:
        self.states.write_down(self._session.oracle, is_audited)

    def _count(self) -> None:
        """The states of a directed execution stand for one of the model's, which is counted already."""
        coverage, execution = self.states.coverage, self.states.execution
        if execution.is_directed:
            coverage = Coverage(checks=coverage.checks, inference=coverage.inference, exhaustive=True)
        self._result.count(coverage, execution.schedule)

    def _search_and_confirm(self, suspects: list[Probe]) -> bool:
        """Returns False if the search was interrupted for that, and is to go on."""
        try:
            self._search(suspects)
        except _TimeIsShort:
            self._confirm(is_audited=False)
            return False
        except DeadlinePassed:
            if self._session.stopping.has_news:
                self._confirm(is_audited=False)
            raise
        self._confirm(is_audited=True)
        return True

    def _search(self, suspects: list[Probe]) -> None:
        states, allowance = self.states, self._allowance
        self._session.stopping.check()
        pool = CheckPool(self._session, states.coverage.checks)
        try:
            with pool:
                self._decide(pool, iter(suspects), lambda _: ("checking again", 0))
                self._decide_basic(pool)
                with allowance.running():
                    self._decide(
                        pool,
                        states.explorer.beyond(),
                        lambda _: (f"exploring: {pool.checks:,} checks", 0.5 + 0.4 * allowance.share_spent),
                    )
                # The first life has shown whether recovery is deterministic.
                if states.infers and not states.execution.is_directed and self._session.life.is_first:
                    self._audit(pool)
        finally:
            states.coverage.checks = pool.checks

    def _decide_basic(self, pool: CheckPool) -> None:
        """A sample takes them in random order, and within its allowance."""
        cell, states = self._session.cell, self.states
        is_sample = cell.coverage == "sample" and not states.execution.is_directed
        basic = states.explorer.basic(shuffled=is_sample)
        if states.execution.is_directed:
            del basic[_STATES_OF_A_DIRECTED_EXECUTION:]
        if not is_sample and states.number == 0 and not pool.checks:
            self._forecast(pool, basic)
        offered = 0

        def probes() -> Iterator[Probe]:
            nonlocal offered
            for one in basic:
                offered += 1
                yield Probe.of(one)

        def status(_: Probe) -> tuple[str, float]:
            share = max(offered / (len(basic) + _CLOSING_CHECKS), self._allowance.share_spent * is_sample)
            return f"basic state {offered:,} of {len(basic):,}", share

        with self._allowance.running() if is_sample else nullcontext():
            self._decide(pool, probes(), status)
        unsure = basic if is_sample else ()
        states.execution.basic_decided = not any(states.is_undecided(Probe.of(one)) for one in unsure)

    def _forecast(self, pool: CheckPool, basic: list[Basic]) -> None:
        """The other kinds are mostly decided along with these two."""
        whole = (Probe.of(one) for one in basic if one.kind in (Kind.ALL_LOST, Kind.ALL_KEPT))
        distinct = list({self.states.explorer.identity(probe): probe for probe in whole}.values())
        if timed := forecast.sample(distinct):
            started = time.monotonic()
            self._decide(pool, iter(timed), lambda _: ("timing a few states", 0))
            forecast.announce(self._session.cell, len(distinct), (time.monotonic() - started) / len(timed))

    def _decide(self, pool: CheckPool, probes: Iterator[Probe], status: Status) -> None:
        states, stopping, allowance = self.states, self._session.stopping, self._allowance
        probes = takewhile(lambda _: not allowance.is_used_up, probes)
        for probe, checked in pool.results(
            probes, states.explorer.identity, states.is_undecided, self._check
        ):
            if checked.has_mounted:
                allowance.count_a_check()
            else:
                pool.checks -= 1
            self._learn(probe, checked)
            self._working(*status(probe))
            if stopping.must_confirm_now:
                raise _TimeIsShort
            stopping.check()
            if allowance.is_used_up:
                return

    def _learn(self, probe: Probe, checked: Checked) -> None:
        session, states = self._session, self.states
        number = self._result.evidence.number(checked.observation)
        self._result.lacks_probe |= checked.lacks_probe
        if not checked.cached:
            self._searched.append((probe, number))
        if states.infers:
            self._audit_sample.add(probe, checked, number)
        states.learn(probe, checked, number)
        if session.stopping.is_limited:
            fixed = None if checked.is_erratic else checked.reads
            cuts = states.explorer.cuts_decided_by(probe, fixed)
            session.stopping.saw(
                session.oracle.broken_kinds(states.execution.trace, checked.observation, cuts)
            )

    def _check(self, recovery: RecoveryRunner, probe: Probe) -> Checked:
        if not self.states.infers:
            return self._really_check(recovery, probe)
        return self.space.infer(recovery, probe.state, probe.cut, self._scenarios[probe.window], self._trees)

    def _really_check(self, recovery: RecoveryRunner, probe: Probe) -> Checked:
        return recovery.check(Check(self.space.disk(recovery, probe.state), self._scenarios[probe.window]))

    def _audit(self, pool: CheckPool) -> None:
        states = self.states
        recovered = {states.explorer.identity(probe) for probe, _ in states.recovered}
        sample = self._audit_sample.choose(recovered, self._allowance.spent_checks)
        # A state may be there more than once, and each time is a check of its own.
        for probe, checked in pool.results(
            iter(sample), lambda _: object(), lambda _: True, self._really_check
        ):
            states.coverage.audited += 1
            self._working("auditing", 0.9)
            states.compare([(probe, self._result.evidence.number(checked.observation))])

    def _confirm(self, is_audited: bool) -> None:
        session, result, states = self._session, self._result, self.states
        self._write_down(is_audited)
        with session.cancellation.closing():
            for _ in range(confirm.ROUNDS):
                checked = []
                for check in confirm.confirm(session, result, self._locate, states.number):
                    states.coverage.checks += 1
                    checked.append((self._probe(check.witness, check.cut), check.observation))
                if not states.compare(checked):
                    break
                self._write_down(is_audited=False)
            if states.execution.second_checks:  # only shrinking needs it, and it may be large
                result.lookups[states.number] = lambda witness, cut: states.explorer.lookup(
                    self._probe(witness, cut)
                )
            confirm.conclude(session, result)

    def _working(self, doing: str, share: float) -> None:
        self._session.working(", ".join(filter(None, (self.states.execution.schedule, doing))), share)

    def _probe(self, witness: Witness, cut: int) -> Probe:
        named = [number for number, one in enumerate(self._scenarios) if one.name == witness.scenario]
        window = next((number for number in named if cut <= self._scenarios[number].last), named[-1])
        return Probe(window, cut, state_of(witness))

    def _locate(self, located: LocatedAnomaly) -> tuple[StateSpace, Witness]:
        probe = self.states.explorer.witness(located.observation, located.cut)
        return self.space, witness_of(probe.state, self._scenarios[probe.window])
