"""The tables that say what must hold: `[gate]`, `[[expect]]` and `[[exclude]]`."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import model_validator

from testbed.judge.checkers.registry import PROMISE_OF, PROMISES
from testbed.judge.verdict import Needed
from testbed.plan.tables.values import Many, Table, one_of

Promise = Annotated[str, one_of(PROMISES)]


class GateTable(Table):
    """`[gate]`: the promises that every cell must keep, and the coverage that a pass needs."""

    promises: Many[Promise] | None = None
    coverage: Annotated[Needed, one_of(get_args(Needed))] = "basic"


class Exclude(Table):
    """`[[exclude]]`: cells of the matrix that are not run."""

    where: dict[str, Any]


class Expect(Table):
    """`[[expect]]`: cells that have another verdict to give, or other promises to keep."""

    where: dict[str, Any] = {}
    verdict: Annotated[Literal["pass", "fail"], one_of(["pass", "fail"])] | None = None
    kinds: Many[Annotated[str, one_of(PROMISE_OF)]] | None = None
    promises: Many[Promise] | None = None

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if self.verdict is None and self.promises is None:
            raise ValueError('give verdict = "fail", or promises = [...].')
        if self.kinds is not None and (self.verdict != "fail" or not self.kinds):
            raise ValueError('kinds lists the ways in which a cell fails. Name one, with verdict = "fail".')
        return self
