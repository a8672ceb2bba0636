"""Cells with operations, and what a store would do under them, with no guest."""

from pathlib import Path

from support.calls import call, record_of, returned

from testbed.operations.places import placed
from testbed.operations.watching import Watched
from testbed.runner.plans import cells_of

OPERATIONS = {"put": "kv put $KEY $VALUE", "delete": "kv del $KEY", "compact": "kv compact"}


def cell_with(operations=OPERATIONS, start=None, **tables):
    workload = {"state": "kv dump", "operations": operations} | ({"start": start} if start else {})
    (cell,) = cells_of({"workload": workload, **tables}, Path())
    return cell


def watched(operations, sites_of):
    """`sites_of` gives the call sites of the last of some operations, or None if that one fails."""
    steps = []
    for one in operations:
        if (sites := sites_of([*(step.operation for step in steps), one])) is not None:
            pairs = ((call(n, native_site=site), returned(n)) for n, site in enumerate(sites, 1))
            steps.append(Watched(one, placed(record_of(*(event for pair in pairs for event in pair)))))
    return steps
