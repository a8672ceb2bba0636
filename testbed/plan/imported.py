"""`[workload] trace`: a cell that explores an imported trace, in place of running `setup` and `run`."""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from testbed.disk import exchange
from testbed.errors import BadSetting, UsageError
from testbed.judge.traits import MethodTraits
from testbed.plan.methods import Methods, names
from testbed.trace.format import Trace

_CAPTURING = ("settle", "schedules")  # keys of [crash] that act while `run` does


def path_of(folder: Path, trace: str) -> Path:
    return exchange.find(folder / trace)


def check_method(method: MethodTraits, methods: Methods) -> None:
    """There is no running workload for a live method to crash."""
    if method.live:
        others = names(methods, lambda other: not other.live)
        raise BadSetting("crash.method", f"only {others} can explore workload.trace. Remove this.")


def disk_of(folder: Path, trace: str, tables: Mapping[str, Any], has_destination: bool) -> dict[str, int]:
    """The `[disk]` table that the trace fixes. `tables` are the cell's own, which must agree with having one."""
    if given := tables["crash"].keys() & _CAPTURING:
        raise BadSetting(f"crash.{min(given)}", "it cannot change a trace that exists already. Remove it.")
    if given := tables["disk"].keys() & {"size", "sector"}:
        raise BadSetting(
            f"disk.{min(given)}", "workload.trace fixes it, as `testbed trace import` set it. Remove it."
        )
    if has_destination:
        raise BadSetting("destination", "an imported trace has no remote side. Remove this table.")
    try:
        path = path_of(folder, trace)
        size, sector = _geometry(path, path.stat().st_mtime_ns if path.exists() else 0)
    except (UsageError, OSError, ValueError) as error:
        raise BadSetting(
            "workload.trace", f"{error} `testbed trace import` makes a trace from a log."
        ) from None
    if not exchange.base_of(path).is_file():
        raise BadSetting(
            "workload.trace", f"its base disk, {exchange.base_of(path)}, is missing. Import it again."
        )
    return {"size": size, "sector": sector}


@lru_cache(8)
def _geometry(path: Path, _modified: int) -> tuple[int, int]:
    trace = Trace(path)
    if not any(event.writes for event in trace.events):
        raise ValueError(f"{path} writes nothing, so it has no crash state to test.")
    if trace.layout.devices:
        raise ValueError(f"{path} has several disks. Export one of them, and import that.")
    if trace.size % 4096:
        raise ValueError(f"its disk has {trace.size:,} bytes. Extend the base to a multiple of 4096.")
    return trace.size, trace.sector
