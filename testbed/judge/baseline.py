"""The control: with no crash at all, the plan must keep its own word, or no verdict means anything."""

import re
from collections import Counter

from testbed.base.text import quoted, tail
from testbed.judge.evidence import Observation
from testbed.judge.history import History
from testbed.judge.records import PROMISE_OF, breaches, describe

# What is easy to overlook in what `recover` printed, and what to say of it.
_ODDITIES = {
    "\0": "It has NUL bytes, as UTF-16 has. Print UTF-8, with a newline after each record.",
    "\r": "It has a carriage return inside a line. End each line with LF or CRLF.",
    "\x1b": "It has terminal escape codes. Turn colours off.",
    r"\\x[89a-f][0-9a-f]": "It has bytes that are not UTF-8. They match only a mark with the very same bytes.",
}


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
    lines = [f"{key} {value}" for key, value in seen.records]
    start, whole = tail("\n".join(lines[:10])), "\n".join(lines)
    shown = f"recover printed:\n{start}" if start else "recover printed nothing."
    oddity = next((said for pattern, said in _ODDITIES.items() if re.search(pattern, whole)), "")
    return "\n".join(filter(None, (shown, oddity, seen.detail.rstrip())))
