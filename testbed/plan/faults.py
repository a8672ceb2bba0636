"""The keys of a plan that turn on a fault, and the cells in which a fault can show."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from pydantic import BaseModel, create_model

from testbed.errors import BadSetting
from testbed.faults.registry import FAULTS
from testbed.plan.cell import Cell
from testbed.plan.methods import Methods, names
from testbed.plan.reader import Model, validated
from testbed.plan.tables.crash import Count


@cache
def with_fault_keys(model: type[BaseModel], table: str) -> type[BaseModel]:
    """The table as a plan may write it."""
    keys: dict[str, Any] = {
        key: (bool, False) if fault.is_a_switch else (Count, 0)
        for key, fault in FAULTS.items()
        if fault.table == table
    }
    return create_model(model.__name__, __base__=model, **keys)


def split(model: type[Model], data: Mapping[str, Any], table: str) -> tuple[Model, dict[str, int]]:
    """Read a table. Returns it without the keys of faults, and the faults that are on."""
    fields = validated(with_fault_keys(model, table), data, table).model_dump()
    faults = {key: fields.pop(key) for key in FAULTS if key in fields}
    return model.model_validate(fields), {key: value for key, value in faults.items() if value}


def check(cells: Sequence[Cell], methods: Methods) -> None:
    """Refuse a fault that cannot show."""
    hidden: dict[str, bool] = {}
    for cell in cells:
        method = methods[cell.crash.method]
        for fault in cell.injected:
            key = f"{fault.table}.{fault.key}"
            if not cell.has_disk:
                raise BadSetting(key, no_meaning(cell.space, "it has no disk that could fail"))
            if cell.workload.trace:
                raise BadSetting(key, "it cannot change a trace that exists already. Remove it.")
            if fault.is_reported and method.keeps_page_cache:
                others = names(methods, lambda other: not other.keeps_page_cache)
                raise BadSetting(
                    key,
                    f"after {method.name} the page cache hides a failed write or flush. Use method {others}.",
                )
            # A commit of ours would change which request is the Nth, and could take the error from the program.
            if fault.is_reported and cell.crash.schedules not in (None, ("quiet",)):
                raise BadSetting(
                    "crash.schedules", f'{fault.key} works only with "quiet". Remove one of them.'
                )
            if fault.defeats_flushes:
                loses_cache = not method.live or (cell.crash.lose_cache and "lose_cache" in method.settings)
                hidden[key] = hidden.get(key, True) and not loses_cache
    for key in filter(hidden.get, hidden):
        raise BadSetting(key, "it shows only where the cache is lost. Use replay, or reset with lose_cache.")


def no_meaning(space: str, why: str) -> str:
    return f"this has no meaning on {space}: {why}. Remove it, or exclude those cells."
