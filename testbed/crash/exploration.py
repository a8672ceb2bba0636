"""Exploring one trace: its basic states, then others within the allowance, and later its share of the audit."""

import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import nullcontext
from functools import partial
from itertools import takewhile
from random import Random

from testbed.base import spans
from testbed.base.spans import Span
from testbed.check.audit_check import AuditCheck
from testbed.check.check import Check, Checked
from testbed.check.runner import RecoveryRunner
from testbed.crash import confirm, forecast, near_sites, surprises
from testbed.crash.allowance import Allowance
from testbed.crash.audit import Sighting
from testbed.crash.check_pool import CheckPool
from testbed.crash.crash_points import scope_of
from testbed.crash.decided_states import DecidedStates, Mismatch
from testbed.crash.method import CrashResult, Recovered
from testbed.crash.session import CellSession
from testbed.crash.surprises import Surprise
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
_CLOSING_CHECKS = 5  # about as many as the confirmations take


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
        only: int | None = None,
    ) -> None:
        self.space = session.space(execution.trace)
        self._session = session
        self._result = result
        self._allowance = allowance
        self._trees = session.trees_of_one_execution()
        self._only_sites = session.only_sites(execution)
        self._searched: dict[Hashable, tuple[Probe, int]] = {}  # by tree
        cell, trace = session.cell, self.space.model.trace
        cuts = scope_of(cell, trace) if only is None else [(only, only)]
        self._scenarios = remote.within(remote.scenarios(cell, trace), cuts)
        windows = [(one.first, one.last) for one in self._scenarios]
        self.states = DecidedStates(result.evidence, execution, self.space.model, windows, cell.crash.seed)
        self.trace_bytes = trace.path.stat().st_size
        self._first_ack = next((cut for cut, mark in trace.marks() if mark.verb == "ack"), 0)
        self._sightings: list[Sighting] = []
        self._sampled: set[tuple[int, int]] = set()  # the states that the audit has chosen, or has no use for
        self._counted: Coverage | None = None

    def run(self) -> None:
        """Afterwards each violation has had its second check, and the result has the counts."""
        self._session.forecast.next_trace()
        self._run([])
        if (audit := self._result.audit) and self.states.infers and not self.states.execution.is_directed:
            self._sampled = {self.states.explorer.identity(probe) for probe, _ in self.states.recovered}
            audit.add(self, self._sightings)

    def inferred_from(self, probe: Probe, cuts: list[Span], random: Random) -> Probe:
        found = self.states.explorer.inferred_from(probe, cuts, self._sampled, random)
        self._sampled.add(self.states.explorer.identity(found))
        return found

    def audit(self, sample: list[Probe], times: int) -> int | None:
        try:
            return self._audit(sample, times)
        except Mismatch as mismatch:
            self._look_into(mismatch, self._reverses_times)
            self._run(self._search_again())
            return None
        finally:
            self._count()

    def leave_unaudited(self) -> None:
        self.states.execution.decided = []
        self.states.coverage.exhaustive = False
        self._count()

    def recovered(self) -> dict[Hashable, Recovered]:
        """A state of the search for each tree. A tree that has no digest counts as unlike all others."""
        trace, seen = self.states.execution.trace, self._result.evidence.observations
        return {
            tree: Recovered(trace, probe.state, probe.cut, self._scenarios[probe.window], seen[number])
            for tree, (probe, number) in self._searched.items()
        }

    def _run(self, suspects: list[Probe] | None) -> None:
        try:
            while suspects is not None:
                try:
                    if self._search_and_confirm(suspects):
                        return
                except Mismatch as mismatch:
                    self._look_into(mismatch)
                    suspects = self._search_again()
        except BaseException:
            self._write_down(is_complete=False)
            raise
        finally:
            self._count()

    def _look_into(self, mismatch: Mismatch, had_times_reversed: bool = False) -> None:
        session, seen = self._session, self._result.evidence.observations
        plainly = partial(self._plainly, session.recovery, mismatch.probe)
        surprise = Surprise(
            plainly, None if mismatch.seen is None else seen[mismatch.seen], had_times_reversed
        )
        surprises.look_into(session, surprise)

    def _search_again(self) -> list[Probe] | None:
        """After two checks have disagreed. Returns the states to check first, or None to give up."""
        return self.states.discard_inference(self._session.oracle)

    def _write_down(self, is_complete: bool) -> None:
        self.states.write_down(self._session.oracle, is_complete)

    def _count(self) -> None:
        """The states of a directed execution stand for one of the model's, which is counted already."""
        coverage, execution = self.states.coverage, self.states.execution
        if execution.is_directed:
            coverage = Coverage(checks=coverage.checks, inference=coverage.inference, exhaustive=True)
        self._result.count(coverage, execution.schedule, self._counted)
        self._counted = coverage.model_copy()

    def _search_and_confirm(self, suspects: list[Probe]) -> bool:
        """Returns False if the search was interrupted for that, and is to go on."""
        try:
            self._search(suspects)
        except _TimeIsShort:
            self._confirm(is_complete=False)
            return False
        except DeadlinePassed:
            if self._session.stopping.has_news:
                self._confirm(is_complete=False)
            raise
        self._confirm(is_complete=True)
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
        finally:
            states.coverage.checks = pool.checks

    def _decide_basic(self, pool: CheckPool) -> None:
        """A sample takes them in random order, and within its allowance."""
        cell, states = self._session.cell, self.states
        is_sample = cell.coverage == "sample" and not states.execution.is_directed
        basic = states.explorer.basic(shuffled=is_sample)
        if states.execution.is_directed:
            del basic[_STATES_OF_A_DIRECTED_EXECUTION:]
        elif self._only_sites is not None:
            basic = near_sites.select(basic, self.space, self._only_sites)
        if self._session.life.is_first and not is_sample and states.number == 0 and not pool.checks:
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
            allowance.count_a_check(checked.has_mounted)
            pool.checks -= not checked.has_mounted
            self._learn(probe, checked)
            self._working(*status(probe))
            if stopping.must_confirm_now:
                raise _TimeIsShort
            stopping.check()
            if allowance.is_used_up:
                return

    def _note_the_tree(self, probe: Probe, checked: Checked, number: int) -> None:
        """Also one that was known from the cache, as that of the control is: no restart has begun on it."""
        if checked.tree:
            trace = self.states.execution.trace if self._session.cell.destination else None
            self._searched.setdefault((trace, probe.window, checked.tree.files, number), (probe, number))
        elif not checked.cached:
            self._searched[object()] = probe, number

    def _learn(self, probe: Probe, checked: Checked) -> None:
        session, states = self._session, self.states
        number = self._result.evidence.number(checked.observation)
        self._result.lacks_probe |= checked.lacks_probe
        self._note_the_tree(probe, checked, number)
        if not checked.cached:
            self._result.recovery_seconds += checked.seconds if checked.view else 0
        if self._result.audit and states.infers and not checked.is_erratic and checked.reads is not None:
            self._sightings.append(self._sighting(probe, checked, number))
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
        return recovery.check(self._plainly(recovery, probe))

    def _plainly(self, recovery: RecoveryRunner, probe: Probe) -> Check:
        return Check(self.space.disk(recovery, probe.state), self._scenarios[probe.window])

    def _sighting(self, probe: Probe, checked: Checked, observation: int) -> Sighting:
        cuts = self.states.explorer.cuts_allowing(probe.window, checked.reads or {})
        after_an_ack = spans.intersect(cuts, [(self._first_ack, spans.NEVER)])
        # Where no digest was taken, this is all that tells real trees apart.
        tree = checked.tree.files if checked.tree else checked.view or (observation, bool(after_an_ack))
        name = self._scenarios[probe.window].name, tree
        return Sighting(
            name,
            probe,
            after_an_ack or cuts,
            bool(after_an_ack),
            not checked.cached,
        )

    @property
    def _reverses_times(self) -> bool:
        """With no disk, there are no real times to fall back on."""
        return self._session.cell.has_disk and not self._trees.minds_times

    def _audit(self, sample: list[Probe], times: int) -> int:
        def check(recovery: RecoveryRunner, probe: Probe) -> Checked:
            plain = self._plainly(recovery, probe)
            return recovery.check(
                AuditCheck(
                    plain.disk, plain.scenario, reverses_times=self._reverses_times, most_recoveries=times
                )
            )

        # Reading a file sets its time of access, and no digest has that.
        times, recoveries = 1 if self._trees.minds_times else times, 0
        states, pool = self.states, CheckPool(self._session, self.states.coverage.checks)
        try:
            with pool:
                # A state may be there more than once, and each time is a check of its own.
                for probe, checked in pool.results(iter(sample), lambda _: object(), lambda _: True, check):
                    states.coverage.audited += 1
                    recoveries += checked.recoveries
                    self._session.working("auditing")
                    self._compare(probe, checked)
        finally:
            states.coverage.checks = pool.checks
        return recoveries

    def _compare(self, probe: Probe, checked: Checked) -> None:
        self.states.compare([(probe, self._result.evidence.number(seen)) for seen in checked.observations])

    def _confirm(self, is_complete: bool) -> None:
        session, result, states = self._session, self._result, self.states
        self._write_down(is_complete)
        with session.cancellation.closing():
            for _ in range(confirm.ROUNDS):
                checked = []
                for check in confirm.confirm(session, result, self._locate, states.number):
                    states.coverage.checks += 1
                    checked.append((self._probe(check.witness, check.cut), check.observation))
                if not states.compare(checked):
                    break
                self._write_down(is_complete=False)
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
