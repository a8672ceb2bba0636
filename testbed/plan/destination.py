"""A plan's [destination] table: how the remote side of an audited action behaves."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class DestinationTable(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    # What purchases may spend in all.
    budget: int = Field(default=1000, ge=0)
    # A request that is going to commit shows in lookups within this many seconds of the logical clock.
    lag: int = Field(default=30, ge=0)
    lookups: Literal["by-id", "lagging", "search", "down"] = "by-id"
    keys: Literal["kept", "expiring", "ignored"] = "kept"
    # "reject" strikes every request. The others strike the first attempt at each, and only before the crash.
    fault: Literal[
        "none",
        "reject",
        "drop-before-commit",
        "drop-after-commit",
        "pause-at-received",
        "pause-at-validated",
        "pause-at-applied",
    ] = "none"
