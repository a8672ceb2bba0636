"""The power-loss testbed.

These are its only public Python names. They load on first use, since pytest imports this package at every start.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from testbed.pytest_plugin import PlanRunner
    from testbed.results import CellResult, RecordResult, RunResult, Violation
    from testbed.store.folder import read_result

__all__ = ["CellResult", "PlanRunner", "RecordResult", "RunResult", "Violation", "read_result"]

_HOMES = {"PlanRunner": "pytest_plugin", "read_result": "store.folder"}

if not TYPE_CHECKING:  # a type checker would otherwise accept any name

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_HOMES.get(name, 'results')}"), name)


def __dir__() -> list[str]:
    return __all__
