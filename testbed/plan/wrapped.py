"""A bundled workload that wraps a user's command, as that of `testbed try` does."""

from testbed.errors import BadSetting
from testbed.plan.cell import Cell
from testbed.plan.tables.workload import BundledWorkload


def settle(cell: Cell, program: BundledWorkload | None) -> Cell:
    """The time before the exit is in its scope only if the plan asks something of that time."""
    if not program or not program.exit_point:
        return cell
    if cell.workload.state:
        raise BadSetting("workload.state", f"{program.name} lists the files itself. Remove this key.")
    after = cell.crash.after
    if after in (None, program.exit_point):
        has_old_paths = cell.workload.data or "setup" in cell.params
        is_about_updates = "atomic-updates" in cell.promises and has_old_paths
        is_about_any_moment = cell.workload.check or "atomic" in cell.promises or is_about_updates
        after = None if is_about_any_moment else program.exit_point
    crash = cell.crash.model_copy(update={"after": after})
    return cell.model_copy(update={"exit_point": program.exit_point, "crash": crash})


def step_names(cell: Cell) -> dict[str, str]:
    """What to call each command that the user wrote for `run`. A wrapped one stands in the place of the steps."""
    if cell.exit_point:
        return {cell.environment.get("COMMAND", ""): "the command"}
    steps = cell.workload.steps
    return {step: f"step {n}" if len(steps) > 1 else "run" for n, step in enumerate(steps, 1)}
