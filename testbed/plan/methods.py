"""Whether a plan's settings fit its crash methods. The loader is given the methods, and knows only their traits."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from testbed.errors import BadSetting
from testbed.judge.traits import MethodTraits
from testbed.plan.cell import Cell
from testbed.plan.reader import at_key
from testbed.plan.tables.crash import DEFAULT_METHOD
from testbed.plan.tables.values import choice
from testbed.results import SCHEDULE_NAMES, ScheduleName

Methods = Mapping[str, MethodTraits]  # by name


def with_known_method(table: Mapping[str, Any], methods: Methods) -> dict[str, Any]:
    """One cell's `[crash]`, with its method in the standard spelling."""
    with at_key("crash.method"):
        return {**table, "method": choice(table.get("method", DEFAULT_METHOD), methods)}


def schedules_of(cell: Cell, method: MethodTraits) -> tuple[ScheduleName, ...]:
    """The schedules under which a cell's `run` executes. Trials and swept faults get only one."""
    if not cell.workload.has_a_program:
        return ()
    if cell.swept:
        return ("quiet",)
    named = cell.crash.schedules or (("quiet",) if method.live else SCHEDULE_NAMES)
    # `any-order` works from the quiet execution, and has no trials.
    chosen = {*named, "quiet"} - ({"any-order"} if method.live else set()) if "any-order" in named else named
    return tuple(name for name in SCHEDULE_NAMES if name in chosen)


def restarts(cell: Cell, method: MethodTraits) -> bool:
    """Whether the program is started again after its crashes."""
    can_restart = "restart" in method.settings and cell.workload.has_a_program
    return cell.crash.restart and can_restart and (not cell.swept or cell.swept.strikes_run)


def check_cells(cells: Sequence[Cell], crash_keys: Collection[str], methods: Methods) -> None:
    """Refuse settings that would have no effect in any cell, or that contradict each other."""
    read = {key for cell in cells for key in methods[cell.crash.method].settings}
    for key in crash_keys:
        readers = sorted(name for name, method in methods.items() if key in method.settings)
        if readers and key not in read:
            raise BadSetting(f"crash.{key}", f"only method {' or '.join(readers)} reads it. Set method.")
    if cells[0].workload.resume and not any(cell.crash.restart or cell.swept for cell in cells):
        raise BadSetting(
            "workload.resume",
            "no cell restarts the program. Use method replay with [crash] restart, or remove it.",
        )
    for cell in cells:
        crash = cell.crash
        if cell.coverage == "sample" and 0 in (crash.checks, crash.budget):
            raise BadSetting(
                "gate.coverage", "a sample with no budget checks nothing. Raise [crash] budget or checks."
            )


def names(methods: Methods, wanted: Callable[[MethodTraits], bool]) -> str:
    """The methods that have some trait, for a message."""
    return " or ".join(name for name, method in methods.items() if wanted(method))
