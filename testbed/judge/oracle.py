"""The oracle: the one place where observations are judged.

It is made of parts. Each looks at one observation and names what is wrong with it: the records against the
marks, the remote actions against the destination, and the filesystem against its fsck.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from testbed.base import spans
from testbed.base.spans import Span
from testbed.errors import Inconclusive
from testbed.judge import durability, paths, records, steps, verdict, violations, wording
from testbed.judge.anomaly import PROMISE_OF, Anomaly, Subject
from testbed.judge.baseline import (
    UnsteadyState,
    WrongWithoutCrash,
    failure_problem,
    marks_problem,
    setup_problem,
)
from testbed.judge.durability import Damage
from testbed.judge.evidence import Baseline, Evidence, Observation, ObservedRange
from testbed.judge.history import History
from testbed.judge.traits import MethodTraits
from testbed.judge.verdict import Gate, Judgement
from testbed.judge.violations import JudgedViolation, LocatedAnomaly
from testbed.results import RecordResult, ScheduleName
from testbed.trace.format import Trace
from testbed.trace.marks import STEP_KEY

# A part is given the history, an observation, the crash points that can give it, and whether to be strict.
Part = Callable[[History, Observation, Sequence[Span], bool], Iterable[Anomaly]]


def _destination(history: History, seen: Observation, cuts: Sequence[Span], strict: bool) -> list[Anomaly]:
    """The rules in `accountable` ran during the check, since they need the destination's state."""
    return [Anomaly(kind, key, cuts, account=account) for kind, key, account in seen.wrong_actions]


def _fsck(history: History, seen: Observation, cuts: Sequence[Span], strict: bool) -> list[Anomaly]:
    return [Anomaly("unclean", None, cuts)] if seen.unclean else []


def _check(history: History, seen: Observation, cuts: Sequence[Span], strict: bool) -> list[Anomaly]:
    return [Anomaly("unrecoverable", None, cuts, by_check=True)] if seen.failed and not seen.failure else []


def _records(history: History, seen: Observation, cuts: Sequence[Span], strict: bool) -> Iterable[Anomaly]:
    if history.exit is not None:
        return paths.anomalies(history, seen, cuts, history.exit)
    return records.anomalies(history, seen, cuts, strict)


PARTS: tuple[Part, ...] = (_check, _records, _destination, _fsck)


@dataclass(frozen=True)
class _JudgedExecution:
    evidence: Evidence
    observed: list[ObservedRange]
    anomalies: list[LocatedAnomaly]


class Oracle:
    """Judges the observations of one cell, against the marks of its traces and the promises of its plan."""

    def __init__(
        self, gate: Gate, method: MethodTraits, histories: Mapping[str, History] | None = None
    ) -> None:
        self.gate, self.method = gate, method
        self.histories = dict(histories or {})  # by the name of the trace
        self._ignores_recover = False
        self._judged: dict[int, _JudgedExecution] = {}

    def add_trace(self, name: str, trace: Trace, baseline: Baseline) -> History:
        """Read a trace's marks. What `recover` printed after `setup` counts as acknowledged at its start."""
        before = baseline.after_setup.records if baseline.after_setup else ()
        marks = trace.marks()
        if not self.histories:  # the first is the baseline's, and so a whole run
            self._ignores_recover = baseline.has_steps and all(
                mark.verb == "point" or mark.key == STEP_KEY for _, mark in marks
            )
        if self._ignores_recover:
            before = tuple(record for record in before if record[0] == steps.STATE_KEY)
        history = self.histories[name] = History(before, marks, len(trace.events), baseline.states)
        history.allows_other_keys = self._ignores_recover
        history.asks_of_the_exit = "durable" in self.gate.promises
        return history

    def anomalies(self, trace: str, seen: Observation, cut: int) -> list[Anomaly]:
        """What is wrong with one observation at one crash point."""
        return _apply_parts(self.histories[trace], seen, [(cut, cut)], self.is_strict(trace))

    def find(self, subject: Subject, trace: str, seen: Observation, cut: int) -> Anomaly | None:
        """The anomaly of this kind and key, if the observation has it at this crash point."""
        return next((one for one in self.anomalies(trace, seen, cut) if one.subject == subject), None)

    def describe(self, anomaly: Anomaly, trace: str, seen: Observation, cut: int) -> str:
        return wording.describe(self.histories[trace], seen, anomaly, cut)

    def detail(self, anomaly: Anomaly, trace: str, seen: Observation, cut: int) -> str:
        return wording.detail(self.histories[trace], seen, anomaly, cut)

    def is_promised(self, kind: str) -> bool:
        if any(history.exit is not None for history in self.histories.values()):
            return paths.is_promised(kind, self.gate.promises)
        return PROMISE_OF[kind] in self.gate.promises

    def is_strict(self, trace: str) -> bool:
        """Whether unknown keys and values are wrong. With no begins, a live crash leaves the last record unnamed."""
        return not self.method.live or self.histories[trace].has_begins

    def damaged_acks(self, trace: str, anomalies: Iterable[Anomaly]) -> list[int]:
        """The crash point of the ack of each record that these anomalies damage."""
        history, damage = self.histories[trace], Damage(anomalies)
        return [
            record.ack for record in history.records if record.ack and damage.to(record, history.last_cut)
        ]

    def baseline_problem(self, baseline: Baseline) -> Inconclusive | None:
        """Why the plan itself is at fault, as far as the baseline has got."""
        if baseline.after_setup and (problem := setup_problem(baseline.after_setup, not baseline.has_steps)):
            return problem
        if baseline.after_run is None or baseline.trace is None:
            return None
        history, seen = self.histories[baseline.trace], baseline.after_run
        if (
            baseline.after_setup
            and not self._ignores_recover
            and (problem := setup_problem(baseline.after_setup))
        ):
            return problem
        needs_marks = not baseline.imported and not self._ignores_recover
        if needs_marks and (problem := marks_problem(history, baseline.run_output)):
            return problem
        if seen.failed and (problem := failure_problem(seen, steps_done=1)):
            return problem
        if baseline.states and seen.state not in (None, baseline.states[-1]):
            return UnsteadyState("after run", baseline.states[-1], str(seen.state))
        end = history.last_cut
        for anomaly in _apply_parts(history, seen, [(end, end)], strict=True):
            # A wrong remote action is the program's fault, crash or no crash, and is judged as such.
            if PROMISE_OF[anomaly.kind] != "accountable":
                return WrongWithoutCrash(self.describe(anomaly, baseline.trace, seen, end), seen)
        return None

    def violations(self, evidence: Evidence, only_quiet: bool = False) -> list[JudgedViolation]:
        numbers = _numbers(evidence, only_quiet)
        seen = (one for number in numbers for one in self._observed_anomalies(evidence, number))
        repeated = (one for number in numbers for one in self._repeated_anomalies(evidence, number))
        return violations.group(seen, repeated, self.is_promised)

    def all_anomalies(self, evidence: Evidence) -> list[Anomaly]:
        """Of every key, where `violations` lists only a few."""
        numbers = range(len(evidence.executions))
        return [one.anomaly for number in numbers for one in self._observed_anomalies(evidence, number)]

    def violating_cuts(self, evidence: Evidence, execution: int) -> dict[int, list[Span]]:
        """For each observation that breaks a promise in this execution, the crash points at which it does."""
        cuts: dict[int, list[Span]] = {}
        for located in self._observed_anomalies(evidence, execution):
            if self.is_promised(located.anomaly.kind):
                cuts.setdefault(located.observation, []).extend(located.anomaly.cuts)
        return {observation: spans.union(where) for observation, where in cuts.items()}

    def is_exhaustive(self, evidence: Evidence, only_quiet: bool = False) -> bool:
        """Whether every crash state was decided, under every schedule or under the quiet one."""
        if evidence.nondeterministic or (evidence.uncovered_schedules and not only_quiet):
            return False
        executions = (evidence.executions[number] for number in _numbers(evidence, only_quiet))
        whole = (one.decided == [(0, self.histories[one.trace].last_cut)] for one in executions)
        return not self.method.live and evidence.basic_decided and all(whole)

    def judge(self, evidence: Evidence) -> Judgement:
        """The cell's violations, the class of each record, and the verdict."""
        if problem := self.baseline_problem(evidence.baseline):
            return Judgement("inconclusive", problem)
        if evidence.baseline.after_run is None or evidence.baseline.trace is None:
            return Judgement(
                "inconclusive", evidence.problem or Inconclusive("the baseline was not checked.")
            )

        def describe(violation: JudgedViolation) -> str:
            first = violation.first
            return self.describe(
                first.anomaly, first.trace, evidence.observations[first.observation], first.cut
            )

        found, records = self.violations(evidence), self._records(evidence)
        quiet_will_do = bool(evidence.schedules) and not self.gate.names_schedules
        if (
            quiet_will_do
            and self.gate.expected_kinds
            and not evidence.problem
            and verdict.fails_as_expected(self.gate, self.violations(evidence, only_quiet=True))
        ):
            return Judgement("fail", None, found, records, quiet_meets_kinds=True)
        exhaustive = self.is_exhaustive(evidence, only_quiet=quiet_will_do)
        decided, problem = verdict.decide(self.gate, self.method, evidence, found, exhaustive, describe)
        return Judgement(decided, problem, found, records)

    def _records(self, evidence: Evidence) -> list[RecordResult]:
        by_schedule: dict[ScheduleName | None, list[list[RecordResult]]] = {}
        schedule = None
        for execution, classified in zip(evidence.executions, self._classes(evidence), strict=True):
            # A recovery comes right after the execution whose crash it is from.
            schedule = execution.schedule or schedule
            by_schedule.setdefault(schedule, []).append(classified)
        return durability.across_schedules(
            {name: durability.worst(executions) for name, executions in by_schedule.items()},
            is_covered=not evidence.uncovered_schedules,
        )

    def _classes(self, evidence: Evidence) -> Iterator[list[RecordResult]]:
        timeouts = durability.unrepeated_timeouts(evidence)
        for number, execution in enumerate(evidence.executions):
            found = self._observed_anomalies(evidence, number)
            damage = Damage(one.anomaly for one in found if one.observation not in timeouts)
            history, strict = self.histories[execution.trace], self.is_strict(execution.trace)
            trusted = durability.without(timeouts, execution)
            if evidence.nondeterministic:
                trusted = replace(trusted, decided=[])
            records = durability.classify(history, evidence, trusted, damage, self.method, strict)
            for record in records:
                if record.durability == "unflushed" and not self.gate.has_disk:
                    record.durability = "unsynced"
            yield records

    def _observed_anomalies(self, evidence: Evidence, execution: int) -> list[LocatedAnomaly]:
        """Coverage, confirmation and the verdict all need these, so they are kept until more is observed."""
        observed, known = evidence.executions[execution].observed, self._judged.get(execution)
        if known is None or known.evidence is not evidence or known.observed != observed:
            found = list(self._anomalies_in(evidence, execution, observed))
            known = self._judged[execution] = _JudgedExecution(evidence, list(observed), found)
        return known.anomalies

    def _repeated_anomalies(self, evidence: Evidence, execution: int) -> Iterator[LocatedAnomaly]:
        """A second check confirms only what the first had shown: what is new in it has been seen once."""
        for check in evidence.executions[execution].second_checks:
            found = list(self._anomalies_in(evidence, execution, [check]))
            if check.expected is not None and check.expected != check.observation:
                first = ObservedRange(check.expected, check.first, check.last)
                shown = {one.anomaly.subject for one in self._anomalies_in(evidence, execution, [first])}
                found = [one for one in found if one.anomaly.subject in shown]
            yield from found

    def _anomalies_in(
        self, evidence: Evidence, execution: int, ranges: Iterable[ObservedRange]
    ) -> Iterator[LocatedAnomaly]:
        cuts: dict[int, list[Span]] = {}
        for one in ranges:
            cuts.setdefault(one.observation, []).append((one.first, one.last))
        trace, schedule = evidence.executions[execution].trace, evidence.executions[execution].schedule
        history, strict = self.histories[trace], self.is_strict(trace)
        for number, where in cuts.items():
            for anomaly in _apply_parts(history, evidence.observations[number], spans.union(where), strict):
                yield LocatedAnomaly(execution, trace, number, anomaly, schedule)


def _numbers(evidence: Evidence, only_quiet: bool) -> list[int]:
    """The executions; or only those in which the kernel was made to do nothing."""
    executions = enumerate(evidence.executions)
    return [number for number, one in executions if not only_quiet or one.schedule in (None, "quiet")]


def _apply_parts(history: History, seen: Observation, cuts: Sequence[Span], strict: bool) -> list[Anomaly]:
    return [anomaly for part in PARTS for anomaly in part(history, seen, cuts, strict)]
