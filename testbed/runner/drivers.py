"""The drivers. The first that takes a cell has it."""

from testbed.plan.cell import Cell
from testbed.runner.driver import Driver
from testbed.runner.hunts.driver import HuntDriver

_DRIVERS = (HuntDriver(), Driver())


def driver_of(cell: Cell) -> Driver:
    return next(driver for driver in _DRIVERS if driver.takes(cell))
