"""The cause `not-written`: at its ack, the record was still in the program's own memory."""

from testbed.base import text
from testbed.explain.causes.blame import one_file
from testbed.explain.causes.cause import Cause, CauseKind
from testbed.explain.causes.rule import Situation, rule
from testbed.explain.context import ViolationContext

NOT_WRITTEN = CauseKind("not-written")


@rule(Situation.UNSAFE_AT_ACK | Situation.UNWRITTEN_AT_ACK)
def not_written(context: ViolationContext) -> Cause | None:
    record, changes = context.record, context.changes
    if not record or not record.ack:
        return None
    # With no begin, the record may have been written at any time before its ack.
    first, last = context.before(record.begin or 0), context.before(record.ack)
    if changes.blind < last or any(one.mapped < last for one in changes.mapped):
        return None
    made = [change for change in changes.all if first <= change.index < last]
    if made and (
        one_file(context, last)
        or context.named_by_the_key(made, last)
        or context.read_by_recover(made, last, any_will_do=True)
    ):
        return None
    span = "Between the begin and the ack" if record.begin else "Before the ack"
    what = "changed no file that recover reads" if made else "changed no file"
    return Cause(
        NOT_WRITTEN,
        f"{span} of {text.quoted(record.key)} the program {what}: it had not written the record yet",
    )
