"""The kinds of hunt."""

from testbed.plan.cell import Cell
from testbed.runner.hunts.kind import HuntKind
from testbed.runner.hunts.of_calls import OfCalls
from testbed.runner.hunts.of_operations import OfOperations
from testbed.store.job import Job

_KINDS: tuple[type[HuntKind], ...] = (OfCalls, OfOperations)


def is_a_hunt(cell: Cell) -> bool:
    return any(kind.takes(cell) for kind in _KINDS)


def kind_of(job: Job) -> HuntKind:
    return next(kind for kind in _KINDS if kind.takes(job.cell))(job)
