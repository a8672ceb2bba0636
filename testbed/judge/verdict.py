"""A cell's violations, records and verdict, from its evidence; and a run's verdict, from its cells'."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from testbed.base import spans
from testbed.judge import baseline
from testbed.judge.durability import Damage, classify
from testbed.judge.evidence import Evidence, Execution, Sighting
from testbed.judge.history import History
from testbed.judge.records import PROMISE_OF, Breach, breaches, describe
from testbed.results import CLASSES, CellResult, RecordResult, Verdict, Violation

LISTED_KEYS = 8  # for each kind


@dataclass(frozen=True)
class Showing:
    """An observation that shows a violation, and the first cut at which it does."""

    execution: int
    cut: int
    observation: int
    breach: Breach = field(compare=False)


@dataclass
class Judgement:
    verdict: Verdict
    reason: str | None = None
    violations: list[Violation] = field(default_factory=list)
    records: list[RecordResult] = field(default_factory=list)
    # For each violation, where it was seen: the place that it names comes first.
    showings: list[list[Showing]] = field(default_factory=list)
    # By execution: for each observation that breaks a promise, the cuts at which it does.
    broken: dict[int, dict[int, list[spans.Span]]] = field(default_factory=dict)


def judge(
    evidence: Evidence,
    histories: Mapping[str, History],
    promises: Collection[str],
    coverage: str = "basic",
    kinds: Collection[str] | None = None,
) -> Judgement:
    """`histories` has one for each trace that the evidence names. `kinds` are the failures that the plan expects."""
    if problem := plan_problem(evidence, histories):
        return Judgement("inconclusive", problem)
    result = Judgement("pass")
    seen, repeated = _Groups(), _Groups()
    classes, stalls = [], _stalls(evidence)
    for number, execution in enumerate(evidence.executions):
        history = histories[execution.trace]
        found = list(_breaches(evidence, history, execution.sightings))
        seen.add(number, found)
        result.broken[number] = _broken(found, promises)
        repeated.add(number, _repeated(evidence, history, execution.repeats))
        damage = Damage(breach for observation, breach in found if observation not in stalls)
        trusted = _without(stalls, execution) if stalls else execution
        classes.append(classify(history, evidence, trusted, damage, is_strict(evidence, history)))
    result.records = _worst(classes)
    _list_violations(result, evidence, histories, promises, seen, repeated)
    result.verdict, result.reason = _decide(result.violations, evidence, histories, promises, coverage)
    if result.verdict == "fail" and kinds and (doubt := _doubt_about(kinds, result.violations, evidence)):
        result.verdict, result.reason = "inconclusive", doubt
    return result


def _stalls(evidence: Evidence) -> set[int]:
    """Timeouts that no second check met again. A stalled host gives those, so they damage no record."""
    repeats = [repeat for execution in evidence.executions for repeat in execution.repeats]
    timeouts = {number for number, seen in enumerate(evidence.observations) if seen.timed_out}
    retried = [repeat for repeat in repeats if repeat.expected in timeouts]
    if any(repeat.observation in timeouts for repeat in retried):
        return set()
    return timeouts & {repeat.expected for repeat in retried}


def _without(stalls: Collection[int], execution: Execution) -> Execution:
    """Nor is any record durable beside them: they may have been the disk's doing after all."""
    kept, dropped = (
        [one for one in sightings if one.observation not in stalls]
        for sightings in (execution.kept, execution.dropped)
    )
    return replace(execution, kept=kept, dropped=dropped, decided=[])


def _doubt_about(kinds: Collection[str], violations: Sequence[Violation], evidence: Evidence) -> str | None:
    """Why it is not known whether the cell fails in exactly these ways."""
    seen = {violation.kind for violation in violations if violation.promised}
    confirmed = {violation.kind for violation in violations if violation.promised and violation.confirmed}
    if confirmed - set(kinds) or (seen == confirmed and not evidence.problem):
        return None
    return evidence.problem or (
        f"{min(seen - confirmed)} was seen and did not repeat, so the ways in which it fails are not known. "
        "Make recover depend on /data alone, or leave out kinds."
    )


def plan_problem(evidence: Evidence, histories: Mapping[str, History]) -> str | None:
    """Why the plan itself is at fault, if it is."""
    if evidence.base and (problem := baseline.base_problem(evidence.base)):
        return problem
    if evidence.control is None or evidence.control_trace is None:
        return evidence.problem or "the control did not run."
    history = histories[evidence.control_trace]
    if not evidence.imported and (problem := baseline.marks_problem(history)):
        return f"{problem}\n{evidence.run_output}".strip()
    return baseline.control_problem(history, evidence.control)


def is_strict(evidence: Evidence, history: History) -> bool:
    """A live crash cuts the marks short, so with no begins the record in flight has no name."""
    return evidence.method == "replay" or history.has_begins


def is_exhaustive(evidence: Evidence, histories: Mapping[str, History]) -> bool:
    return (
        evidence.method == "replay"
        and evidence.basic
        and all(run.decided == [(0, histories[run.trace].last_cut)] for run in evidence.executions)
    )


def _broken(found: Iterable[tuple[int, Breach]], promises: Collection[str]) -> dict[int, list[spans.Span]]:
    cuts: dict[int, list[spans.Span]] = {}
    for number, breach in found:
        if PROMISE_OF[breach.kind] in promises:
            cuts.setdefault(number, []).extend(breach.cuts)
    return {number: spans.union(where) for number, where in cuts.items()}


def _breaches(
    evidence: Evidence, history: History, sightings: Iterable[Sighting]
) -> Iterator[tuple[int, Breach]]:
    cuts: dict[int, list[spans.Span]] = {}
    for sighting in sightings:
        cuts.setdefault(sighting.observation, []).append((sighting.first, sighting.last))
    strict = is_strict(evidence, history)
    for number, where in cuts.items():
        for breach in breaches(history, evidence.observations[number], spans.union(where), strict):
            yield number, breach


def _repeated(
    evidence: Evidence, history: History, repeats: Iterable[Sighting]
) -> Iterator[tuple[int, Breach]]:
    """A second check confirms only what the first had shown: what is new in it has been seen once."""
    for repeat in repeats:
        first = repeat if repeat.expected is None else replace(repeat, observation=repeat.expected)
        shown = {(breach.kind, breach.key) for _, breach in _breaches(evidence, history, [first])}
        yield from ((n, b) for n, b in _breaches(evidence, history, [repeat]) if (b.kind, b.key) in shown)


def _worst(trials: list[list[RecordResult]]) -> list[RecordResult]:
    """One list from several executions: each record with the first class that any of them showed."""
    rank = {name: number for number, name in enumerate((*CLASSES[1:], CLASSES[0]))}
    worst: dict[tuple[str, str | None, int], RecordResult] = {}
    for records in trials:
        counts: Counter[tuple[str, str | None]] = Counter()
        for record in records:
            counts[record.key, record.value] += 1
            name = record.key, record.value, counts[record.key, record.value]
            if name not in worst or rank[record.durability] < rank[worst[name].durability]:
                worst[name] = record
    return list(worst.values())


class _Groups(dict[tuple[str, str | None], list[Showing]]):
    def add(self, execution: int, found: Iterable[tuple[int, Breach]]) -> None:
        for observation, breach in found:
            showing = Showing(execution, breach.cuts[0][0], observation, breach)
            self.setdefault((breach.kind, breach.key), []).append(showing)


def _place(showing: Showing) -> tuple[int, int]:
    return showing.execution, showing.cut


def _list_violations(
    result: Judgement,
    evidence: Evidence,
    histories: Mapping[str, History],
    promises: Collection[str],
    seen: _Groups,
    repeated: _Groups,
) -> None:
    for kind, promise in PROMISE_OF.items():
        groups = [group for group in seen if group[0] == kind]
        groups.sort(key=lambda group: (group not in repeated, min(map(_place, seen[group]))))
        for group in groups[:LISTED_KEYS]:
            showings = [*sorted(repeated.get(group, []), key=_place), *sorted(seen[group], key=_place)]
            first = showings[0]
            trace, observation = (
                evidence.executions[first.execution].trace,
                evidence.observations[first.observation],
            )
            violation = Violation(
                kind=kind,
                key=group[1],
                explanation=describe(histories[trace], observation, first.breach, first.cut),
                promised=promise in promises,
                confirmed=group in repeated,
                count=len({showing.observation for showing in showings}),
                other_keys=max(0, len(groups) - LISTED_KEYS) if group == groups[0] else 0,
                trace=trace,
                cut=first.cut,
                detail=observation.detail if group[1] is None else "",
            )
            result.violations.append(violation)
            result.showings.append(showings)


def _decide(
    violations: Sequence[Violation],
    evidence: Evidence,
    histories: Mapping[str, History],
    promises: Collection[str],
    coverage: str,
) -> tuple[Verdict, str | None]:
    promised = [violation for violation in violations if violation.promised]
    if any(violation.confirmed for violation in promised):
        return "fail", None
    if evidence.problem:
        return "inconclusive", evidence.problem
    if promised:
        return "inconclusive", (
            f"a violation did not repeat in a fresh guest: {promised[0].explanation}. "
            "Make recover depend on /data alone, or raise its timeout."
        )
    if evidence.control and evidence.control.findings and "accountable" in promises:
        return (
            "inconclusive",
            f"with no crash, {evidence.control.findings[0][2]}; yet no crash state showed it.",
        )
    if not evidence.basic or not evidence.executions:
        return "inconclusive", "not all of the basic states were decided."
    if coverage == "exhaustive" and evidence.method != "replay":
        return "inconclusive", "the gate asks for exhaustive coverage, which only method replay can give."
    if coverage == "exhaustive" and not is_exhaustive(evidence, histories):
        return "inconclusive", (
            "the gate asks for exhaustive coverage, and some crash states are undecided. "
            "Raise [crash] budget or checks, or write less between flushes."
        )
    return "pass", None


def as_expected(judgement: Judgement, expected: str, kinds: Collection[str] | None) -> bool:
    failed = {
        violation.kind for violation in judgement.violations if violation.promised and violation.confirmed
    }
    return judgement.verdict == expected and (kinds is None or failed == set(kinds))


def run_verdict(cells: Sequence[CellResult]) -> Verdict:
    """A failure outranks an inconclusive cell; neither ever counts as a pass."""
    surprises = {cell.verdict for cell in cells if not cell.as_expected}
    if surprises - {"inconclusive"}:
        return "fail"
    return "inconclusive" if surprises or not cells else "pass"
