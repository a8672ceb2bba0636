"""The shell line for `run`. Each step has a shell of its own, and all share one sandbox."""

import shlex

from testbed.plan.cell import Cell
from testbed.trace.marks import STEP_KEY

EXIT = "exit"  # for `[crash] after`, in a plan that has no marks of its own


def run_line(cell: Cell, first_steps: int | None = None) -> str:
    """With `first_steps`, only so many are run, and they are not marked."""
    steps, lines = cell.workload.steps, []
    is_marked = cell.marks_steps and first_steps is None
    if len(steps) == 1 and not cell.marks_steps:
        return steps[0]
    for number, step in enumerate(steps[:first_steps], 1):
        failed = f'echo "step {number} of {len(steps)} failed" >&2; ' if len(steps) > 1 else ""
        line = f"sh -c {shlex.quote(step)} || {{ status=$?; {failed}exit $status; }}"
        begin, ack = (shlex.join(["mark", verb, STEP_KEY, str(number)]) for verb in ("begin", "ack"))
        lines += [begin, line, ack] if is_marked else [line]
    if is_marked and cell.crash.after == EXIT:
        lines.append(f"mark point {EXIT}")
    return "\n".join(lines) or ":"
