"""A plan's [destination] table: how the destination of remote actions behaves."""

from typing import Annotated, Literal, get_args

from pydantic import BeforeValidator, Field

from testbed.plan.tables.values import Table, Whole, one_of, whole_seconds

_MAX_LAG = 999_999_999  # the most that POST /wait takes

Lookups = Literal["by-id", "lagging", "search", "down"]
Keys = Literal["kept", "expiring", "ignored"]
Fault = Literal[
    "none",
    "reject",
    "drop-before-commit",
    "drop-after-commit",
    "pause-at-received",
    "pause-at-validated",
    "pause-at-applied",
]


class DestinationTable(Table):
    """`[destination]`: its budget, how it answers lookups, and how it fails."""

    # What purchases may spend in all.
    budget: Annotated[Whole, Field(ge=0)] = 1000
    # A request that is going to commit shows in lookups within this many seconds of the logical clock.
    lag: Annotated[int, BeforeValidator(whole_seconds), Field(le=_MAX_LAG)] = 30
    lookups: Annotated[Lookups, one_of(get_args(Lookups))] = "by-id"
    keys: Annotated[Keys, one_of(get_args(Keys))] = "kept"
    # "reject" hits every request. The others hit the first attempt at each, and only before the crash.
    fault: Annotated[Fault, one_of(get_args(Fault))] = "none"
