"""What a program owes after a restart: the records on which it starts, and the marks that count."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from testbed.judge.history import History
from testbed.judge.steps import STATE_KEY
from testbed.trace.marks import STEP_KEY, Mark
from testbed.trace.restart import Restart

Marks = Sequence[tuple[int, Mark]]


def history(
    restart: Restart,
    after_setup: Sequence[tuple[str, str]],
    marks: Marks,
    last_cut: int,
    states: Sequence[str],
) -> History:
    base: dict[str, str | None] = dict(after_setup)
    first = [(cut, mark) for cut, mark in marks if cut <= restart.at]
    later = [(cut, mark) for cut, mark in marks if cut > restart.at]
    if restart.keeps_recovered:
        base, first = base | restart.recovered, []
    elif restart.killed_before:
        first += [(restart.at, mark) for mark in _unmarked_at_the_kill(base | restart.recovered, marks)]
    records = [(key, value) for key, value in base.items() if value is not None]
    return History(records, _with_resume([*first, *later], restart), last_cut, states, restart)


def _unmarked_at_the_kill(recovered: Mapping[str, str | None], marks: Marks) -> Iterator[Mark]:
    """A program that marks no begins may have written records that no mark names. Those may stay, and need not."""
    own = [mark for _, mark in marks if mark.key != STEP_KEY]
    if any(mark.verb == "begin" for mark in own):
        return
    deletes = any(mark.verb == "ack" and mark.value is None for mark in own)
    absent = dict.fromkeys(mark.key for mark in own if mark.verb == "ack")
    for key, value in {**absent, **recovered}.items():
        if key != STATE_KEY and (value is not None or deletes):
            yield Mark("begin", key, value)


def _with_resume(marks: Marks, restart: Restart) -> Marks:
    """`resume` is one step, whose state was learned on a disk that no crash had touched."""
    if restart.due is None:
        return marks
    return [
        (
            cut,
            replace(mark, key=STATE_KEY, value=restart.due)
            if mark.key == STEP_KEY and cut > restart.at
            else mark,
        )
        for cut, mark in marks
    ]
