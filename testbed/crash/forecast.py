"""Saying at the start how long the basic states of a long trace will take, since no budget limits them."""

import logging
import math
from collections.abc import Sequence

from testbed.base.text import plural
from testbed.plan.cell import Cell
from testbed.results import label
from testbed.search.explorer import Probe

_log = logging.getLogger(__name__)

_FEWEST_STATES, _SAMPLE = 50, 8
_SECONDS_WORTH_SAYING = 60  # where the budget is a number of checks


def sample(basic: Sequence[Probe]) -> Sequence[Probe]:
    """The states to time, from all over the trace: a late one has more to recover. None for a short trace."""
    return basic[:: len(basic) // _SAMPLE] if len(basic) >= _FEWEST_STATES else ()


def announce(cell: Cell, states: int, seconds_each: float) -> None:
    seconds, budget = states * seconds_each, cell.crash.budget_seconds
    if seconds <= (_SECONDS_WORTH_SAYING if budget is None else budget):
        return
    duration = (
        plural(math.ceil(seconds / 60), "minute") if seconds > 90 else plural(math.ceil(seconds), "second")
    )
    has_more = len(cell.schedules) > 1
    _log.info(
        "%s: the %s basic states are checked whatever the budget, and will take up to about %s%s with one job. "
        "To shorten that, make fewer records, skip the start with [crash] after, %sor give more --jobs.",
        label(cell.params),
        f"{states:,}",
        duration,
        " for each schedule" if has_more else "",
        "name fewer [crash] schedules, " if has_more else "",
    )
