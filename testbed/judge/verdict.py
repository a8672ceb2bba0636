"""Verdicts: a cell's, from its violations and its coverage; and a run's, from its cells'."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Literal

from testbed.errors import Inconclusive
from testbed.judge.evidence import Evidence
from testbed.judge.traits import MethodTraits
from testbed.judge.violations import JudgedViolation
from testbed.results import CellResult, RecordResult, Verdict, fails_cell


@dataclass(frozen=True)
class Gate:
    """What a plan asks of one cell."""

    promises: Collection[str]
    coverage: Literal["basic", "exhaustive"] = "basic"
    expected_kinds: Collection[str] | None = None  # the ways in which it is meant to fail
    # If the plan names none, it may be older than schedules. Then it asks of the others only that they break no
    # promise: the quiet execution is enough for its `kinds` and its `coverage`.
    names_schedules: bool = False
    has_disk: bool = True  # `posix` has no disk's cache to tell from the kernel's


@dataclass(frozen=True)
class Judgement:
    """All that the oracle says of one cell."""

    verdict: Verdict
    problem: Inconclusive | None = None  # why it is inconclusive
    violations: Sequence[JudgedViolation] = ()
    records: list[RecordResult] = field(default_factory=list)
    quiet_meets_kinds: bool = False  # see `Gate.names_schedules`

    @property
    def reason(self) -> str | None:
        return str(self.problem).strip() if self.problem else None

    def as_expected(self, verdict: str, kinds: Collection[str] | None) -> bool:
        """Whether it has this verdict and, if `kinds` are given, fails in exactly those ways."""
        meets_kinds = kinds is None or self.quiet_meets_kinds or _failing_kinds(self.violations) == set(kinds)
        return self.verdict == verdict and meets_kinds


def decide(
    gate: Gate,
    method: MethodTraits,
    evidence: Evidence,
    violations: Sequence[JudgedViolation],
    exhaustive: bool,
    describe: Callable[[JudgedViolation], str],
) -> tuple[Verdict, Inconclusive | None]:
    """A cell's verdict, and the reason if it is inconclusive."""
    promised = [violation for violation in violations if violation.promised]
    if _failing_kinds(promised):
        doubt = _doubt_about_kinds(gate, promised, evidence)
        return "inconclusive" if doubt else "fail", doubt
    if evidence.problem:
        return "inconclusive", evidence.problem
    if evidence.nondeterministic:
        return "inconclusive", Inconclusive(
            "recovery is not deterministic: it gave different results on the same files, so no check speaks for "
            "the next. Make what recover prints depend on /data alone, or raise its timeout."
        )
    if promised:
        return "inconclusive", Inconclusive(
            f"a violation did not repeat in a fresh guest: {describe(promised[0])}. "
            "Make recover depend on /data alone, or raise its timeout."
        )
    reason = _why_no_pass(gate, method, evidence, exhaustive)
    return ("inconclusive", Inconclusive(reason)) if reason else ("pass", None)


def fails_as_expected(gate: Gate, violations: Sequence[JudgedViolation]) -> bool:
    """Whether these violations are of exactly the kinds that the gate expects, and each kind is confirmed."""
    seen = {violation.kind for violation in violations if violation.promised}
    return bool(seen) and seen == _failing_kinds(violations) == set(gate.expected_kinds or ())


def run_verdict(cells: Sequence[CellResult]) -> Verdict:
    """A failure outranks an inconclusive cell; neither ever counts as a pass."""
    surprises = {cell.verdict for cell in cells if not cell.as_expected}
    if surprises - {"inconclusive"}:
        return "fail"
    return "inconclusive" if surprises or not cells else "pass"


def _failing_kinds(violations: Sequence[JudgedViolation]) -> set[str]:
    return {violation.kind for violation in violations if fails_cell(violation)}


def _doubt_about_kinds(
    gate: Gate, promised: Sequence[JudgedViolation], evidence: Evidence
) -> Inconclusive | None:
    """Why it is not known whether a failing cell fails in exactly the ways that its plan expects."""
    seen, confirmed = {violation.kind for violation in promised}, _failing_kinds(promised)
    if not gate.expected_kinds or confirmed - set(gate.expected_kinds):
        return None
    if evidence.problem or seen == confirmed:
        return evidence.problem
    return Inconclusive(
        f"{min(seen - confirmed)} was seen and did not repeat, so the ways in which it fails are not known. "
        "Make recover depend on /data alone, or leave out kinds."
    )


def _why_no_pass(gate: Gate, method: MethodTraits, evidence: Evidence, exhaustive: bool) -> str | None:
    """For a cell in which no crash state broke a promise."""
    no_crash = evidence.baseline.after_run
    if no_crash and no_crash.wrong_actions and "accountable" in gate.promises:
        return f"with no crash, {no_crash.wrong_actions[0][2]}; yet no crash state showed it."
    if not evidence.basic_decided or not evidence.executions:
        return "not all of the basic states were decided."
    if gate.names_schedules and evidence.uncovered_schedules:
        name, outcome = next(iter(evidence.uncovered_schedules.items()))
        return f"the plan names the schedule {name}, which was not explored: {outcome.reason}."
    if gate.coverage != "exhaustive" or exhaustive:
        return None
    if method.live:
        return f"the gate asks for exhaustive coverage, which method {method.name} cannot give. Use method replay."
    return (
        "the gate asks for exhaustive coverage, and some crash states are undecided. "
        "Raise [crash] budget or checks, or write less between flushes."
    )
