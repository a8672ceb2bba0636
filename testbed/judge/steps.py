"""Judging a workload by its `state`. Each step is a record, whose value is what `state` prints after that step.

The trace only says when each step began and exited. What `state` prints is learned apart from it, with no crash.
"""

import difflib
import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from testbed.base import text
from testbed.trace.marks import STEP_KEY, Mark

STATE_KEY = "(state)"
STATE_FAILED = "(state exited with status "  # it starts a line that is added to what `state` printed

_SHORT_STATE, _DIGEST_DIGITS = 60, 30
_LINE = re.compile(r".*\n|.+")
_SHOWN_LINES, _LINE_WIDTH, _CONTEXT = 5, 100, 20
_COMPARED_LINES = 2000  # difflib's time grows with the square


def value_of(state: str) -> str:
    """A short line stands for itself, and anything else is named by its digest."""
    line = state.removesuffix("\n")
    if line != state and 0 < len(line) <= _SHORT_STATE and line.isprintable():
        return line
    digest = hashlib.sha256(state.encode()).hexdigest()[:_DIGEST_DIGITS]
    return f"{text.plural(len(state.splitlines()), 'line')} of text, whose SHA-256 begins {digest}"


def as_records(marks: Sequence[tuple[int, Mark]], states: Sequence[str]) -> Iterator[tuple[int, Mark]]:
    """Give the marks of each step their value. A step that leaves the state as it is makes no record."""
    values = {str(n): value_of(states[n]) for n in range(1, len(states)) if states[n] != states[n - 1]}
    for cut, mark in marks:
        if mark.key != STEP_KEY:
            yield cut, mark
        elif mark.value in values:
            yield cut, replace(mark, key=STATE_KEY, value=values[mark.value])
        else:
            yield cut, replace(mark, verb="point")


def misused_key(marks: Sequence[tuple[int, Mark]], steps: int) -> str | None:
    """One of the testbed's own keys that the workload has marked too. `steps` is how many the testbed marks."""
    if any(mark.key == STATE_KEY and mark.verb != "point" for _, mark in marks):
        return STATE_KEY
    ours = [(verb, str(number)) for number in range(1, steps + 1) for verb in ("begin", "ack")]
    found = [(mark.verb, mark.value) for _, mark in marks if mark.key == STEP_KEY]
    return None if found == ours[: len(found)] else STEP_KEY


def moment(steps_done: int, steps: int) -> str:
    if not steps_done:
        return "before run"
    return "after run" if steps == 1 else f"after step {steps_done}"


def difference(expected: str, found: str, names: tuple[str, str]) -> str:
    """The first few lines that differ, marked as `diff` marks them."""
    same = os.path.commonprefix([expected, found])  # noqa: RUF071 (they are not paths)
    start = same.rfind("\n") + 1
    old, new = (_LINE.findall(state, start)[:_COMPARED_LINES] for state in (expected, found))
    # In a long line, the difference may lie far from the start.
    skip = len(same) - start - _CONTEXT if len(same) - start > _LINE_WIDTH - _CONTEXT else 0
    changes = list(islice(difflib.unified_diff(old, new, n=0), 2, None))
    first_line = same.count("\n") + 1
    shown = [f"--- {names[0]}", f"+++ {names[1]}" + (f", from line {first_line:,}" if start else "")]
    for sign in "-+":
        lines = [line[1:] for line in changes if line[0] == sign]
        shown += [f"{sign} {_cut(line, 0 if n else skip)}" for n, line in enumerate(lines[:_SHOWN_LINES])]
        shown += [f"{sign} … and more"] if len(lines) > _SHOWN_LINES else []
    return "\n".join(shown)


def _cut(line: str, skip: int) -> str:
    body = ("…" if skip else "") + text.printable(line.removesuffix("\n")[skip : skip + _LINE_WIDTH + 1])
    if len(body) > _LINE_WIDTH:
        return body[:_LINE_WIDTH] + "…"
    return body if line.endswith("\n") else f"{body} (no newline)"
