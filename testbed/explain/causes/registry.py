"""The rules, in the order in which they are tried. The first to show a cause decides."""

import pkgutil
from contextlib import suppress

from testbed.explain.causes.blame import suspects
from testbed.explain.causes.cause import Cause, undecided
from testbed.explain.causes.rule import Rule, Situation
from testbed.explain.causes.sentences import done, some
from testbed.explain.context import ViolationContext
from testbed.explain.disk_inspector import Unknown

# To add a cause, write its file and add a line here for its rule.
_NAMES = (
    "second_crash:second_crash",
    "error_ignored:error_ignored",
    "filesystem:kernel_failure",
    "overwrite_in_place:torn",
    "not_synced:dropped_data",
    "no_flush:no_flush",
    "filesystem:damaged_filesystem",
    "filesystem:stale_bytes",
    "not_written:not_written",
    "not_synced:at_its_ack",
    "not_synced:mapped",
    "not_synced:at_a_promise",
    "rename_before_sync:renamed_early",
    "overwrite_in_place:rewritten",
    "overwrite_in_place:half_overwritten",
    "filesystem:synced_bytes_changed",
    "not_synced:overtaken",
)

RULES: list[Rule] = [pkgutil.resolve_name(f"{__package__}.{name}") for name in _NAMES]


def diagnose(context: ViolationContext) -> Cause:
    """The cause of a violation. If a rule lacks a fact that it needs, no later rule gets to guess."""
    situation = Situation.of(context)
    try:
        for rule in RULES:
            if rule.situations & situation and (cause := rule.find(context)):
                return cause
        return undecided(_what_is_known(context))
    except Unknown as reason:
        return undecided(str(reason))


def _what_is_known(context: ViolationContext) -> str:
    calls = context.near(context.cut)
    if context.changes.blind < calls:
        return "the program uses asynchronous I/O, which the tracer cannot follow"
    with suppress(Unknown):
        if pending := suspects(context, context.changes.pending(calls), calls):
            facts = list(dict.fromkeys(done(change) for change in reversed(pending)))
            return f"near the crash point {some(facts)}, and recover may not cope with work that is half done"
    return "no unsynced change that recover can notice is missing from the crash state"
