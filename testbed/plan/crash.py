"""The tables that say how things go wrong: `[disk]` and `[crash]`."""

from typing import Annotated, Literal, Self, get_args

from pydantic import Field, field_validator, model_validator

from testbed import limits
from testbed.judge.evidence import Method
from testbed.plan.values import Duration, Size, Table, Whole, one_of

Moment = Literal["acks", "points", "random"]


class DiskTable(Table):
    size: Size = limits.GiB
    sector: Size = 4096

    @field_validator("size")
    @classmethod
    def _within_limits(cls, size: int) -> int:
        if not limits.MiB <= size <= limits.DISK_BYTES:
            raise ValueError(f"{size:,} bytes is out of range. Give from '1MiB' to '1TiB', with its unit.")
        return size // 4096 * 4096

    @field_validator("sector")
    @classmethod
    def _known_sector(cls, sector: int) -> int:
        if sector not in (512, 4096):
            raise ValueError(f"{sector} is not a sector size. Choose from: 512, 4096.")
        return sector


class CrashTable(Table):
    method: Annotated[Method, one_of(get_args(Method))] = "replay"
    budget: Duration | None = None
    checks: Annotated[Whole, Field(ge=0)] | None = None
    settle: Duration = 0
    after: str | None = None  # a point; no crash comes before it
    seed: Whole = 0
    at: Annotated[Moment, one_of(get_args(Moment))] = "acks"
    trials: Annotated[Whole, Field(ge=1)] | None = None
    lose_cache: bool = False

    @model_validator(mode="after")
    def _one_budget(self) -> Self:
        if self.budget is not None and self.checks is not None:
            raise ValueError("budget and checks both limit the exploration. Keep one.")
        return self

    @property
    def budget_seconds(self) -> float | None:
        """None where `checks` is the limit."""
        return None if self.checks is not None else 60 if self.budget is None else self.budget
