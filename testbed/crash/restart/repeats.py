"""Steps that repeat one another, as the rounds of a loop do. Each has its own line, and so its own call sites.

A restart runs all later steps. So restarts from every step would take time with the square of their number.
"""

import re
from collections.abc import Callable, Hashable

from testbed.capture.later_lives import step_at
from testbed.plan.cell import Cell
from testbed.syscalls.content import pages_of
from testbed.syscalls.record import Record, RecordedCall
from testbed.trace.format import Trace

_NUMBER = re.compile(r"\d+")


def in_a_repeated_step(cell: Cell, trace: Trace, record: Record | None) -> Callable[[int], bool]:
    """Says of a crash point whether another step stands for its step."""
    marks = trace.marks()
    if cell.crashed_steps:  # those have been chosen for their calls already
        return lambda cut: not cell.crashes_step(step_at(cell, marks, cut))
    if not record or not cell.marks_steps or cell.destination or cell.coverage == "exhaustive":
        return lambda cut: False
    steps: list[list[Hashable]] = [[_without_numbers(text)] for text in cell.workload.steps]
    for one in record.calls.values():
        steps[step_at(cell, marks, one.call.cut) - 1].append(_likeness(one, record))
    # What a crash leaves depends on the step before, and what the second run does on the step after.
    alike = [(), *map(tuple, steps), ()]
    last = {tuple(alike[number - 1 : number + 2]): number for number in range(1, len(steps) + 1)}
    kept = set(last.values())
    return lambda cut: step_at(cell, marks, cut) not in kept


def _likeness(one: RecordedCall, record: Record) -> Hashable:
    call = one.call
    pages = len(pages_of(call.offset or 0, len(one.data)))  # a write is torn between those
    paths = tuple(_without_numbers(file.path) for file in call.files if file and file.path)
    return call.name, call.native_site, record.lines_of(call), paths, pages


def _without_numbers(text: str) -> str:
    return _NUMBER.sub("0", text)
