"""How long a cell will take: an estimate as it goes, and a warning at the start if its basic states are many."""

import logging
import time
from collections.abc import Sequence

from testbed.base.text import duration
from testbed.plan.cell import Cell
from testbed.results import label
from testbed.search.explorer import Probe

_log = logging.getLogger(__name__)

_FEWEST_STATES, _SAMPLE = 50, 8
_SECONDS_WORTH_SAYING = 60  # where the budget is a number of checks


class Forecast:
    """It takes each schedule that is still to run to be as long as the earlier ones were."""

    def __init__(self) -> None:
        self._starts = [time.monotonic()]  # the first stands in until a schedule starts
        self._trace_start = self._starts[0]
        self._waiting = 0

    def next_schedule(self, waiting: int) -> None:
        self._starts.append(time.monotonic())
        self._waiting = waiting
        self.next_trace()

    def next_trace(self) -> None:
        """A schedule may have several, and each may have taken long to capture."""
        self._trace_start = time.monotonic()

    def seconds_left(self, share_done: float) -> float:
        """`share_done` is of the current trace."""
        end = self._trace_start + (time.monotonic() - self._trace_start) / share_done
        starts = self._starts[1:] or self._starts
        return end - time.monotonic() + self._waiting * (end - starts[0]) / len(starts)


def sample(basic: Sequence[Probe]) -> Sequence[Probe]:
    """The states to time, from all over the trace: a late one has more to recover. None for a short trace."""
    return basic[:: len(basic) // _SAMPLE] if len(basic) >= _FEWEST_STATES else ()


def announce(cell: Cell, states: int, seconds_each: float) -> None:
    seconds, budget = states * seconds_each, cell.crash.budget_seconds
    if seconds <= (_SECONDS_WORTH_SAYING if budget is None else budget):
        return
    has_more = len(cell.schedules) > 1
    _log.info(
        "%s: the %s basic states are checked whatever the budget, and will take up to about %s%s with one job. "
        "To shorten that, make fewer records, skip the start with [crash] after, %sor give more --jobs. "
        'For a quick look, set [gate] coverage = "sample".',
        label(cell.params),
        f"{states:,}",
        duration(seconds),
        " for each schedule" if has_more else "",
        "name fewer [crash] schedules, " if has_more else "",
    )
