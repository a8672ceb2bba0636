"""Keeping one finding of each shape. Two have the same shape if they have one symptom, and one needs all the
kinds of call that the other does."""

from collections import Counter

from testbed.base import spans
from testbed.hunt import oracle
from testbed.hunt.oracle import Fault
from testbed.hunt.sequence import WRITES, Sequence
from testbed.plan.cell import Cell
from testbed.store.hunt_schema import Finding, Hunt

MAX_FINDINGS = 50
_MAX_COUNTED = 200  # symptoms, and reasons


def fault_of(finding: Finding, cell: Cell) -> Fault | None:
    calls = finding.calls
    return oracle.judge(Sequence(calls), len(calls), finding.seen, cell.filesystem.traits, cell.promises)


def needs(finding: Finding) -> set[str]:
    """The kinds of change that it makes after its starting tree. Most sequences make files, so that does not count."""
    start = max((at for at, call in enumerate(finding.calls[:-1]) if call.kind == "sync"), default=0)
    kinds: set[str] = {"write" if call.kind in WRITES else call.kind for call in finding.calls[start:]}
    return kinds - {"create", "mkdir", "symlink", "mkfifo", "fsync", "fdatasync", "sync", "open", "close"}


def with_(findings: list[Finding], new: Finding, cell: Cell) -> list[Finding]:
    """The findings, with `new` added, or in the place of worse ones of its shape, or left out."""

    def symptom(finding: Finding) -> str | None:
        if not (fault := fault_of(finding, cell)):
            return None
        # A missing flush loses whatever was being saved, so what that was says nothing.
        return f"no flush, {fault.gravity}" if finding.needs_cache_loss else fault.symptom

    def worth(finding: Finding) -> tuple[int, bool]:
        fault = fault_of(finding, cell)
        return fault.gravity if fault else -1, finding.confirmed

    own = symptom(new)
    alike = [
        one
        for one in findings
        if symptom(one) == own and (needs(one) <= needs(new) or needs(new) <= needs(one))
    ]
    if not alike:
        kept = [*findings, new]
        return kept if len(kept) <= MAX_FINDINGS else sorted(kept, key=worth, reverse=True)[:MAX_FINDINGS]
    if min([*alike, new], key=lambda one: (not one.confirmed, len(one.calls))) is not new:
        return findings
    return [new if one is alike[0] else one for one in findings if one is alike[0] or one not in alike]


def merge(whole: Hunt, share: Hunt, cell: Cell) -> None:
    """Add a share's work to the whole."""
    whole.done = spans.union([*whole.done, *share.done])
    whole.sequences += share.sequences
    whole.checks += share.checks
    whole.unsupported, whole.context = share.unsupported or whole.unsupported, share.context or whole.context
    whole.symptoms = dict((Counter(whole.symptoms) + Counter(share.symptoms)).most_common(_MAX_COUNTED))
    whole.unjudged = dict((Counter(whole.unjudged) + Counter(share.unjudged)).most_common(_MAX_COUNTED))
    for finding in share.findings:
        whole.findings = with_(whole.findings, finding, cell)


def spent(hunt: Hunt) -> int:
    """Of `[crash] checks`. A sequence that cannot be judged counts as one, or a hunt of those would never end."""
    return hunt.checks + sum(hunt.unjudged.values())
