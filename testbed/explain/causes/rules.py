"""From a violation's evidence to its cause: the order of the rules. Each either shows a cause, or passes."""

from collections.abc import Callable
from contextlib import suppress

from testbed.explain.causes import faults, replacing, storage, unsynced
from testbed.explain.causes.blame import suspects
from testbed.explain.causes.sentences import Cause, done, some, undecided
from testbed.explain.context import Case
from testbed.explain.disk_inspector import Unknown

Rule = Callable[[Case], Cause | None]


def diagnose(case: Case, unsafe_at_ack: bool, in_one_crash: bool) -> Cause:
    """`unsafe_at_ack`: the record's class says that it was never safe, so later work is not to blame.

    `in_one_crash`: the same violation was also seen with no second crash.
    """
    if faults.has_second_crash(case.model):
        return faults.second_crash(in_one_crash)
    try:
        for rule in _rules(case, unsafe_at_ack):
            if cause := rule(case):
                return cause
        return undecided(_what_is_known(case))
    except Unknown as reason:
        return undecided(str(reason))


def _rules(case: Case, unsafe_at_ack: bool) -> list[Rule]:
    if faults.failed_request(case.model, case.cut):
        return [faults.error_ignored]
    if case.violation.kind == "unmountable" and not case.violation.detail.startswith("mount:"):
        raise Unknown("the guest hung or its kernel crashed, and nothing shows what brought that about")
    if case.violation.kind in ("unmountable", "unclean"):
        return [storage.no_flush, storage.damaged_filesystem]
    if case.cell.crash.method == "kill":
        return [unsynced.not_written, replacing.rewritten] if unsafe_at_ack else [replacing.rewritten]
    of_the_cache: list[Rule] = []
    if case.held:
        of_the_cache = [replacing.torn, unsynced.dropped_data, storage.no_flush, storage.stale_bytes]
    if unsafe_at_ack:
        return [*of_the_cache, unsynced.not_written, unsynced.at_its_ack, unsynced.mapped]
    in_progress: list[Rule] = [replacing.renamed_early, replacing.rewritten, replacing.half_overwritten]
    return [
        *of_the_cache,
        unsynced.at_a_promise,
        *in_progress,
        storage.synced_bytes_changed,
        unsynced.overtaken,
    ]


def _what_is_known(case: Case) -> str:
    calls = case.near(case.cut)
    if case.changes.blind < calls:
        return "the program uses asynchronous I/O, which the tracer cannot follow"
    with suppress(Unknown):
        if pending := suspects(case, case.changes.pending(calls), calls):
            facts = list(dict.fromkeys(done(change) for change in reversed(pending)))
            return f"near the cut {some(facts)}, and recover may not cope with work that is half done"
    return "no unsynced change that recover can notice is missing from the crash state"
