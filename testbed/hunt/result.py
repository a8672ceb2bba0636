"""A cell's result, from what its hunt has stored. Each finding is judged again, so `verify` can use this too."""

from collections.abc import Iterator
from dataclasses import replace

from testbed.base.text import listing, plural, tail
from testbed.hunt import findings, generators, reproducer
from testbed.hunt.oracle import Fault
from testbed.hunt.sequence import Sequence
from testbed.judge import verdict
from testbed.judge.verdict import Doubt
from testbed.plan.cell import Cell
from testbed.results import CellContext, CellResult, Coverage, Step, Violation
from testbed.store.hunt_schema import Finding, Hunt

_BY_CUSTOM = (
    "The rules allow that. But Linux's main filesystems are known to promise more, and programs rely on it."
)


def result_of(cell: Cell, hunt: Hunt) -> tuple[CellResult, dict[str, str]]:
    """The result, and the texts of its reproducers by their names."""
    context, violations, files = hunt.context or CellContext(), list[Violation](), dict[str, str]()
    faults = [(one, fault) for one in hunt.findings if (fault := findings.fault_of(one, cell))]
    faults.sort(key=lambda pair: (not pair[0].confirmed, -pair[1].gravity, len(pair[0].calls)))
    for number, (finding, fault) in enumerate(faults, 1):
        name = f"reproducer-{number}"
        files |= reproducer.files(name, finding, fault, cell, context.kernel)
        violations.append(_violation(finding, fault, hunt, f"cells/{cell.name}/{name}.toml"))
    # A hunt is always a sample, so nothing could make sure that it has found every kind.
    gate = replace(cell.gate, expected_kinds=None)
    judgement = verdict.decide(gate, violations, list(_doubts(hunt, violations)), "sample")
    checks = str(hunt.checks)
    result = CellResult(
        name=cell.name,
        params=cell.params,
        verdict=judgement.verdict,
        passed_on=judgement.passed_on,
        stopped=hunt.stopped,
        expected=cell.expected,
        expected_kinds=list(cell.expected_kinds) if cell.expected_kinds else None,
        as_expected=judgement.as_expected(cell.expected, cell.expected_kinds),
        reason=judgement.reason,
        notes=[*cell.notes, *_notes(cell, hunt)],
        promises=list(cell.promises),
        violations=violations,
        coverage=Coverage(
            states=checks,
            decided=checks,
            violating=str(min(hunt.checks, sum(hunt.symptoms.values()))),
            checks=hunt.checks,
            sequences=hunt.sequences,
        ),
        context=context,
        seconds=round(hunt.seconds, 1),
    )
    return result, files


def _violation(finding: Finding, fault: Fault, hunt: Hunt, plan: str) -> Violation:
    lines = Sequence(finding.calls).lines
    explanation = (
        f"After {plural(len(lines), 'call')} and a power cut, expected: {fault.expected}. Seen: {fault.seen}."
    )
    if finding.needs_cache_loss:
        explanation += " The disk had been sent all that it needed, but no flush."
    needs = sorted(findings.needs(finding))
    return Violation(
        kind=fault.kind,
        key=fault.path,
        explanation=explanation if fault.is_forbidden else f"{explanation} {_BY_CUSTOM}",
        promised=fault.is_promised,
        confirmed=finding.confirmed,
        count=hunt.symptoms.get(fault.symptom, 1),
        trace="",
        cut=len(lines),
        detail=tail(finding.seen.detail),
        cause="filesystem",
        finding=fault.symptom + (f" ({', '.join(needs)})" if needs else ""),
        steps=[
            *(Step(cut=number, kind="call", text=line) for number, line in enumerate(lines)),
            Step(cut=len(lines), kind="crash", text="the power fails"),
        ],
        reproducer=plan,
    )


def _doubts(hunt: Hunt, violations: list[Violation]) -> Iterator[Doubt]:
    if hunt.problem:
        yield Doubt.of(hunt.problem, is_incomplete=True)
    if any(one.promised and not one.confirmed for one in violations):
        yield Doubt.of("a violation did not repeat in a fresh guest. Run its reproducer a few times.")
    if hunt.unjudged:
        yield Doubt.of(
            "some sequences went wrong with no crash, as the notes say. guest.log has their calls."
        )
    if not hunt.sequences:
        yield Doubt.of("no sequence was run. Raise [crash] budget or checks.")


def _notes(cell: Cell, hunt: Hunt) -> Iterator[str]:
    if cell.workload.generate == "exhaustive":
        in_order = hunt.done[0][1] + 1 if hunt.done and not hunt.done[0][0] else 0
        length = next(n for n in range(64) if generators.numbers_up_to(n + 1) > in_order)
        yield (
            f"Every sequence of up to {plural(length, 'change')} was run."
            if length
            else "The budget ended before every sequence of one change had been run."
        )
    if hunt.unsupported:
        yield f"The filesystem refuses these calls, so they were left out: {listing(hunt.unsupported)}."
    for reason, times in hunt.unjudged.items():
        yield f"{plural(times, 'sequence')} could not be judged: {reason}."
    if len(hunt.findings) == findings.MAX_FINDINGS:
        yield f"Only the {findings.MAX_FINDINGS} gravest findings were kept."
