"""The cause `error-ignored`: a call failed with an injected EIO, and the program went on to acknowledge."""

from testbed.base import text
from testbed.explain.causes.cause import Cause, CauseKind, undecided
from testbed.explain.causes.sentences import file
from testbed.explain.context import ViolationContext
from testbed.syscalls.record import inside
from testbed.syscalls.wording import error_of
from testbed.trace import disk_faults

ERROR_IGNORED = CauseKind("error-ignored")


def error_ignored(context: ViolationContext) -> Cause | None:
    """After an I/O error no other rule is tried: each assumes that a sync which returned did its work."""
    requests = disk_faults.failed_requests(context.trace.model.trace)
    if not (failed := [request for cut, request in requests if cut <= context.cut]):
        return None
    if (record := context.record) and record.ack:
        began, ack = record.begin or context.ack_before(record.ack), record.ack
        calls = [
            one
            for one in context.trace.record.calls.values()
            if not one.had_begun(began) and one.had_returned(ack)
        ]
        writes = [
            (one.began, one.call.file.inode)
            for one in calls
            if one.call.effect == "contents" and one.call.file
        ]
        for one in (one for one in calls if error_of(one) == "EIO"):
            # A program that wrote the file again did heed the error; one that wrote others may not need it.
            if (failing := one.call.file) and all(
                at <= one.began and inode == failing.inode for at, inode in writes
            ):
                return Cause(
                    ERROR_IGNORED,
                    f"{one.call.name} of {file(inside(failing.path) or '')} failed with EIO, and "
                    f"{text.quoted(record.key)} was acknowledged all the same",
                    one,
                    "check the result of this call, and acknowledge nothing if it failed",
                    {one: "failed"},
                    ack,
                )
    return undecided(f"the disk had a failed {failed[0]}, and no call shows that the program ignored it")
