"""The control: with no crash at all, the plan must keep its own word, or no verdict means anything."""

from collections import Counter

from testbed.judge.evidence import Observation
from testbed.judge.history import History
from testbed.judge.rule import PROMISE_OF, breaches, describe
from testbed.text import quoted, tail


def base_problem(base: Observation) -> str | None:
    if base.failure or base.unclean:
        what = {"unrecoverable": "recover fails", "unmountable": "the filesystem does not mount"}
        return (
            f"{what.get(base.failure or '', 'the filesystem is damaged')} on the disk as setup left it. "
            f"A crash may come before run writes anything, so that disk must recover.\n{base.detail}"
        )
    if base.twice:
        return f"recover prints a key twice on the disk as setup left it. Print each once.\n{_shown(base)}"
    return None


def marks_problem(history: History) -> str | None:
    if not history.acknowledged:
        return (
            "run acknowledged nothing. Call `mark ack KEY VALUE` once a record is saved, or set ack_pattern."
        )
    printed = {mark.key for _, mark in history.marks if mark.printed}
    acks = Counter(mark.key for _, mark in history.marks if mark.verb == "ack" and mark.key in printed)
    if repeated := [key for key, count in acks.items() if count > 1]:
        return (
            f"ack_pattern matched the key {quoted(repeated[0])} more than once. Printed acks arrive late, "
            "so they are sound only if each key is written once. Use distinct keys, or marks."
        )
    return None


def control_problem(history: History, control: Observation) -> str | None:
    end = history.last_cut
    # A wrong action at the destination is the program's fault, crash or no crash; it is judged as such.
    wrong = [b for b in breaches(history, control, [(end, end)]) if PROMISE_OF[b.kind] != "accountable"]
    if not wrong:
        return None
    return (
        f"with no crash at all, {describe(history, control, wrong[0], end)}. "
        f"Make recover print one `KEY VALUE` line for each record that run marked.\n{_shown(control)}"
    )


def _shown(seen: Observation) -> str:
    if seen.failure or seen.unclean:
        return seen.detail
    printed = tail("\n".join(f"{key} {value}" for key, value in seen.records[:10]))
    return (
        f"recover printed:\n{printed}" if printed else "recover printed nothing."
    ) + f"\n{seen.detail}".rstrip()
