"""Operations as shell commands, and a sequence of them as an ordinary cell."""

import math
import shlex
from collections.abc import Sequence
from itertools import accumulate, groupby
from typing import NamedTuple

from testbed.base import limits
from testbed.judge.checkers.resumable import Resumable
from testbed.operations.sequences import BASIC_SEQUENCES, START, names
from testbed.plan.cell import Cell
from testbed.plan.tables.crash import CrashTable
from testbed.store.hunt_schema import Operation

AFTER_THE_LAST = 2  # operations that follow the last crashed one, for a restart or a fault to act on

_LONGEST_LITERAL = 32  # bytes of a value
# Linux takes at most 128 KiB in one argument. This leaves room for what `run_line` adds.
_LINE_BYTES = 96 * limits.KiB
_POINT = "the-crash"
_MOST_STEPS = limits.STEPS - 4
_MOST_CRASHED_STEPS = 6  # of a reproducer. A longer one is crashed only at its end


class Batch(NamedTuple):
    """Some operations of one sequence, to be crashed in one cell. The plan may turn off what it asks for."""

    indexes: Sequence[int]
    restarts: bool = False
    holds: bool = False  # the schedule `slow`


def command(cell: Cell, one: Operation) -> str:
    """A script may read the variables, so they are set even if the command does not name them."""
    if one.name == START:
        return str(cell.workload.start)
    assert cell.workload.operations
    return f"export KEY=k{one.key} VALUE={_value(one)}; {cell.workload.operations[one.name]}"


def _value(one: Operation) -> str:
    """A long one is made in the guest, since a command line could not hold them all."""
    if one.size <= _LONGEST_LITERAL:
        return f"v{one.serial:0{one.size - 1}}"
    start = f"v{one.serial}"
    return f"{start}$(mark letters {one.serial} {one.size - len(start)})"


def in_words(cell: Cell, one: Operation) -> str:
    """Such as `put k1 (4,096 bytes)`."""
    if one.name == START:
        return "start"
    assert cell.workload.operations
    line = cell.workload.operations[one.name]
    key = f" k{one.key}" if names("KEY", line) else ""
    return one.name + key + (f" ({one.size:,} bytes)" if names("VALUE", line) else "")


def in_its_own_shell(cell: Cell, one: Operation) -> str:
    """As a step is run. In a subshell its redirections would have other stacks, and `set -e` might be ignored."""
    return f"sh -c {shlex.quote(command(cell, one))}"


def or_exit(cell: Cell, one: Operation) -> str:
    return f"{in_its_own_shell(cell, one)} || exit"


def may_join(cell: Cell) -> bool:
    """What `state` prints within a joined step is not learned. A crash that goes back to there is called `corrupt`.

    It is really `lost`, which a reproducer then shows. So either both must fail the cell, or neither.
    """
    return not cell.workload.state or ("durable" in cell.promises) == ("intact" in cell.promises)


def that_fit(cell: Cell, operations: Sequence[Operation]) -> list[Operation]:
    """As many as one cell holds."""
    operations = operations if may_join(cell) else operations[:_MOST_STEPS]
    sizes = accumulate(len(shlex.quote(or_exit(cell, one)).encode()) + 24 for one in operations)
    return [one for one, size in zip(operations, sizes, strict=True) if size <= _LINE_BYTES]


def with_run(cell: Cell, run: Sequence[str], **crash: object) -> Cell:
    """The same cell, with these steps in the place of its operations."""
    workload = cell.workload.model_copy(update={"run": tuple(run), "start": None, "operations": None})
    table = cell.crash.model_copy(update={"sequences": None, **_allowance(cell), **crash})
    return cell.model_copy(update={"workload": workload, "crash": table, "notes": ()})


def _allowance(cell: Cell) -> dict[str, object]:
    """What one sequence may check beyond its basic states. As a rule, a budget buys further sequences instead."""
    crash: CrashTable = cell.crash
    is_given = crash.budget is not None or crash.checks is not None
    if cell.coverage != "sample" and not (crash.sequences and is_given):
        return {"budget": None, "checks": 0}
    count = crash.sequences or BASIC_SEQUENCES
    if crash.checks is not None:
        return {"checks": math.ceil(crash.checks / count)}
    return {"budget": (crash.budget_seconds or 0) / count}


def crashing(cell: Cell, operations: Sequence[Operation], batch: Batch) -> tuple[Cell, list[int]]:
    """A cell that crashes this batch. Also gives the index of the first operation in each of its steps.

    The others are joined into few steps, since each step costs a check. Those at the end are not: a fault may
    stop `run` among them, and what `state` prints must be known there.
    """
    crashed, last = batch.indexes, max(batch.indexes)

    def own_step(index: int) -> int | None:
        is_restarted = batch.restarts and index - 1 in crashed  # a second run ends with the next step
        is_apart = index in crashed or is_restarted or index > last or operations[index].name == START
        return index if is_apart or not may_join(cell) else None

    later = AFTER_THE_LAST if batch.restarts or cell.swept else 0
    groups = [list(group) for _, group in groupby(range(min(len(operations), last + 1 + later)), own_step)]
    run = [_joined(cell, [operations[index] for index in group]) for group in groups]
    own = with_run(cell, run, restart=cell.crash.restart and batch.restarts)
    schedules = tuple(name for name in cell.schedules if batch.holds or name != "slow")
    update = {
        "crashed_steps": tuple(number for number, group in enumerate(groups, 1) if group[0] in crashed),
        "checkers": tuple(name for name in cell.checkers if batch.restarts or name != Resumable.name),
        "schedules": schedules or cell.schedules,
    }
    return own.model_copy(update=update), [group[0] for group in groups]


def as_a_plan(cell: Cell, operations: Sequence[Operation], crashed: int) -> Cell:
    """A cell that a person could have written. It crashes that operation, and all later ones."""
    run = [command(cell, one) for one in operations]
    if len(run) <= _MOST_CRASHED_STEPS:
        return with_run(cell, run)
    run[crashed] = f"mark point {_POINT}; {run[crashed]}"
    first = int(operations[0].name == START)
    if (excess := crashed - _MOST_STEPS) > 0:
        run[first : first + excess + 1] = [_joined(cell, operations[first : first + excess + 1])]
    return with_run(cell, run, after=_POINT)


def _joined(cell: Cell, operations: Sequence[Operation]) -> str:
    if len(operations) == 1:
        return command(cell, operations[0])
    return "\n".join(or_exit(cell, one) for one in operations)
