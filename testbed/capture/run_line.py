"""The shell line for `run`. Each step has a shell of its own, and all share one sandbox."""

import shlex
from collections.abc import Iterable, Iterator

from testbed.plan.cell import Cell
from testbed.trace.marks import STEP_KEY

EXIT = "exit"  # for `[crash] after`, in a plan that has no marks of its own
# `set -e` alone would let `a && b; sync` go on after `a` has failed.
_STOP_AT_ERRORS = 'set -e; sync() { (exit $?) || exit; command sync "$@"; }; '
# The two processes are the sandbox's first, and this shell.
_IF_AT_REST = "set -- /proc/[0-9]*; if [ $# = 2 ] && sync 2>/dev/null; then"
# While it is not empty, images/supervisor/holds.c holds no call.
_NO_HOLDS = "/run/no-holds.lock"


def run_line(cell: Cell, first_steps: int | None = None) -> str:
    """With `first_steps`, only so many are run, and they are not marked."""
    steps = cell.workload.steps
    is_marked = cell.marks_steps and first_steps is None
    if len(steps) == 1 and not cell.marks_steps:
        return steps[0]
    lines = [
        line
        for number, step in enumerate(steps[:first_steps], 1)
        for line in (*_holds_for(cell, number), *_lines([(number, step)], len(steps), is_marked))
    ]
    if is_marked and cell.crash.after == EXIT:
        lines.append(f"mark point {EXIT}")
    return "\n".join(lines) or ":"


def rehearsal_line(cell: Cell, first_steps: int) -> str:
    """After each step that leaves no process behind, all is synced, and its number is marked."""
    steps = cell.workload.steps
    lines = list(_lines(enumerate(steps[:first_steps], 1), len(steps), is_marked=False))
    pauses = (f"{_IF_AT_REST} mark point {shlex.quote(at_rest(done))}; fi" for done in range(1, first_steps))
    return "\n".join(f"{line}\n{pause}" for line, pause in zip(lines, [*pauses, ""], strict=False))


def at_rest(steps_done: int) -> str:
    return f"(at-rest-{steps_done})"


def second_run_line(cell: Cell, first_step: int, preparing_steps: int, stops_at_errors: bool) -> str:
    """`resume` takes the place of all steps that are left, so it is marked as the last.

    The first `preparing_steps` are run before `first_step`, and are not marked.
    """
    steps, resume = cell.workload.steps, cell.workload.resume
    if not cell.marks_steps:
        return resume or run_line(cell)
    start = _STOP_AT_ERRORS if stops_at_errors else ""
    if resume:
        return "\n".join(_lines([(len(steps), start + resume)], 1, is_marked=True))
    numbered = [(number, start + step) for number, step in enumerate(steps, 1)]
    preparing = _lines(numbered[:preparing_steps], len(steps), is_marked=False)
    # A sequence of operations is long, and a restart from each crashed step would run all the rest.
    last = first_step + 1 if cell.crashed_steps else len(steps)
    return "\n".join([*preparing, *_lines(numbered[first_step - 1 : last], len(steps), is_marked=True)])


def _holds_for(cell: Cell, number: int) -> list[str]:
    """A call is held longest when it is first reached. That must not be spent on a step that is not crashed."""
    if cell.crashed_steps is None or "slow" not in cell.schedules:
        return []
    return [f": > {_NO_HOLDS}" if number in cell.crashed_steps else f"echo > {_NO_HOLDS}"]


def _lines(steps: Iterable[tuple[int, str]], count: int, is_marked: bool) -> Iterator[str]:
    for number, step in steps:
        failed = f'echo "step {number} of {count} failed" >&2; ' if count > 1 else ""
        line = f"sh -c {shlex.quote(step)} || {{ status=$?; {failed}exit $status; }}"
        begin, ack = (shlex.join(["mark", verb, STEP_KEY, str(number)]) for verb in ("begin", "ack"))
        yield from [begin, line, ack] if is_marked else [line]
