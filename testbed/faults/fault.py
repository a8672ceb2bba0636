"""The interface of a fault: its setting, where it strikes, what it does there, and what the program then owes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from testbed.disk.recorder import Request, Treatment
from testbed.errors import Inconclusive
from testbed.trace.format import Trace


@dataclass(frozen=True)
class Fault:
    """A plan turns it on with `key` in `table`. `value` is what the plan gives there, and is never 0 or false."""

    value: int

    key: ClassVar[str]
    table: ClassVar[str] = "crash"
    is_a_switch: ClassVar[bool] = False  # its value is true or false, and not a count
    # The program is told of it. So `run` may exit with an error, and the baseline runs without the fault.
    is_reported: ClassVar[bool] = False
    # A sync then returns with its data still in the disk's cache. That shows only where the cache is lost.
    defeats_flushes: ClassVar[bool] = False

    def treat(self, request: Request, number: int) -> Treatment:
        """What the disk does with a request. `number` counts those of its kind, from 1 at the start of the trace."""
        raise NotImplementedError

    def missed(self, traces: Sequence[Trace]) -> Inconclusive | None:
        """Why these executions never reached the place at which it was to strike."""
        return None
