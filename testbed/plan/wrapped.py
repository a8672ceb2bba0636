"""A bundled workload that wraps a user's command, as that of `testbed try` does."""

from testbed.errors import BadSetting
from testbed.judge.traits import MethodTraits
from testbed.plan.cell import Cell
from testbed.plan.tables.workload import BundledWorkload

_OF_THE_EXIT = {"durable", "intact", "ordered", "atomic-updates"}


def settle(cell: Cell, program: BundledWorkload | None, method: MethodTraits) -> Cell:
    if not program or not program.exit_point:
        return cell
    if cell.workload.state:
        raise BadSetting("workload.state", f"{program.name} lists the files itself. Remove this key.")
    if method.live:
        raise BadSetting(
            "crash.method",
            f"{program.name} learns the paths from a whole execution, which {method.name} cuts short. "
            "Use method replay; or give run and state.",
        )
    return with_its_scope(cell.model_copy(update={"exit_point": program.exit_point}))


def with_its_scope(cell: Cell) -> Cell:
    """`after` at the exit narrows what is asked of the exit. A question about any moment is still asked of all."""
    is_of_the_exit = not cell.workload.check and {"durable"} <= set(cell.promises) <= _OF_THE_EXIT
    if is_of_the_exit or cell.crash.after != cell.exit_point:
        return cell
    return cell.model_copy(update={"crash": cell.crash.model_copy(update={"after": None})})


def step_names(cell: Cell) -> dict[str, str]:
    """What to call each command that the user wrote for `run`. A wrapped one stands in the place of the steps."""
    if cell.exit_point:
        return {cell.environment.get("COMMAND", ""): "the command"}
    steps = cell.workload.steps
    return {step: f"step {n}" if len(steps) > 1 else "run" for n, step in enumerate(steps, 1)}
