"""Whether a plan's settings fit its crash methods. The loader is given the methods, and knows only their traits."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from testbed.errors import BadSetting
from testbed.judge.traits import MethodTraits
from testbed.plan.cell import Cell
from testbed.plan.reader import validated
from testbed.plan.tables.crash import CrashTable
from testbed.plan.tables.values import choice
from testbed.results import SCHEDULE_NAMES, ScheduleName

Methods = Mapping[str, MethodTraits]  # by name


def crash_table(table: Mapping[str, Any], methods: Methods) -> CrashTable:
    """One cell's `[crash]`, with a known method and only faults that this method can show."""
    if "method" in table:
        try:
            table = {**table, "method": choice(table["method"], methods)}
        except ValueError as error:
            raise BadSetting("crash.method", str(error)) from None
    crash = validated(CrashTable, table, "crash")
    method = methods[crash.method]
    if crash.injects_error and method.keeps_page_cache:
        others = names(methods, lambda other: not other.keeps_page_cache)
        raise BadSetting(
            "crash", f"after {method.name} the page cache hides a failed write or flush. Use method {others}."
        )
    if crash.second_crashes and method.live:
        others = names(methods, lambda other: not other.live)
        raise BadSetting(
            "crash", f"second_crashes needs method {others}. Exclude the other cells, or remove it."
        )
    return crash


def schedules_of(
    crash: CrashTable, given_keys: Collection[str], method: MethodTraits
) -> tuple[ScheduleName, ...]:
    """The schedules under which a cell's `run` executes."""
    if "schedules" not in method.settings:
        return ()
    if "provoke" in given_keys:
        if crash.schedules:
            raise BadSetting(
                "crash.schedules",
                "a plan that sets provoke runs one execution, with no schedules. Remove provoke.",
            )
        return ()
    # A commit of ours would change which request is the Nth, and could take the error from the program.
    if crash.injects_error and crash.schedules not in (None, ("quiet",)):
        raise BadSetting(
            "crash.schedules", 'fail_write and fail_flush work only with "quiet". Remove this key, or those.'
        )
    return ("quiet",) if crash.injects_error else crash.schedules or SCHEDULE_NAMES


def check_cells(cells: Sequence[Cell], crash_keys: Collection[str], methods: Methods) -> None:
    """Refuse settings that would have no effect in any cell, or that contradict each other."""
    read = {key for cell in cells for key in methods[cell.crash.method].settings}
    for key in crash_keys:
        readers = sorted(name for name, method in methods.items() if key in method.settings)
        if readers and key not in read:
            raise BadSetting(f"crash.{key}", f"only method {' or '.join(readers)} reads it. Set method.")
    if any(cell.crash.after and cell.coverage == "exhaustive" for cell in cells):
        raise BadSetting(
            "crash.after", 'it leaves crash points out, so coverage = "exhaustive" cannot be met. Remove one.'
        )
    ignoring = [cell.crash for cell in cells if cell.disk.ignore_flushes]
    if ignoring and not any(_loses_disk_cache(crash, methods[crash.method]) for crash in ignoring):
        raise BadSetting(
            "disk.ignore_flushes",
            "it shows only where the cache is lost. Use replay, or reset with lose_cache.",
        )
    if any(
        cell.crash.second_crashes and (cell.destination or cell.coverage == "exhaustive") for cell in cells
    ):
        raise BadSetting(
            "crash.second_crashes",
            'it works with neither a [destination] nor coverage = "exhaustive". Remove one.',
        )


def names(methods: Methods, wanted: Callable[[MethodTraits], bool]) -> str:
    """The methods that have some trait, for a message."""
    return " or ".join(name for name, method in methods.items() if wanted(method))


def _loses_disk_cache(crash: CrashTable, method: MethodTraits) -> bool:
    return not method.live or (crash.lose_cache and "lose_cache" in method.settings)
