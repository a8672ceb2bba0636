"""The cause `error-ignored`: a call failed with an injected EIO, and the program went on to acknowledge."""

from testbed.base import text
from testbed.explain.causes.cause import Cause, CauseKind, undecided
from testbed.explain.causes.rule import Situation, rule
from testbed.explain.causes.sentences import file
from testbed.explain.context import ViolationContext
from testbed.trace import disk_faults

ERROR_IGNORED = CauseKind("error-ignored")


@rule(Situation.ANY)
def error_ignored(context: ViolationContext) -> Cause | None:
    """After an I/O error no other rule is tried: each assumes that a sync which returned did its work."""
    failed = [
        request for cut, request in disk_faults.failed_requests(context.model.trace) if cut <= context.cut
    ]
    if not failed:
        return None
    record = context.record
    if record and record.ack:
        first = context.before(record.begin or context.ack_before(record.ack))
        calls = context.changes.calls[first : context.before(record.ack)]
        for number, call in enumerate(calls):
            # A program that wrote the file again did heed the error; one that wrote others may not need it.
            rewritten = any("write" in c.name and c.path == call.path for c in calls[number + 1 :])
            alone = all(c.path == call.path for c in calls if "write" in c.name and c.path)
            if call.error == "EIO" and call.path and alone and not rewritten:
                sentence = f"{call.name} of {file(call.path)} failed with EIO"
                return Cause(
                    ERROR_IGNORED,
                    f"{sentence}, and {text.quoted(record.key)} was acknowledged all the same",
                    call,
                )
    return undecided(f"the disk had a failed {failed[0]}, and no call shows that the program ignored it")
