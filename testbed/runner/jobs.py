"""How many guests run at once. Cells come first; a slot that no cell waits for may help a running one."""

import os
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from testbed.base.limits import MiB
from testbed.base.slots import Slots
from testbed.base.together import awaited
from testbed.plan.cell import Cell

T = TypeVar("T")

RUNS_AT_ONCE = "TESTBED_RUNS_AT_ONCE"  # they share the cores and the memory

_OVERHEAD_BYTES = 384 * MiB  # QEMU's own, beside its guest's memory


def default_jobs(cells: Sequence[Cell]) -> int:
    cores = len(os.sched_getaffinity(0)) // max(cell.guest.cpus for cell in cells)
    available = re.search(r"MemAvailable: +(\d+) kB", Path("/proc/meminfo").read_text())
    each = max(cell.guest.memory for cell in cells) + _OVERHEAD_BYTES
    alone = min(cores, int(available[1]) * 1024 // each if available else cores)
    runs = os.environ.get(RUNS_AT_ONCE, "")
    return max(1, alone // (max(1, int(runs)) if runs.isdecimal() else 1))


def each(cells: Sequence[Cell], jobs: int, work: Callable[[Cell, Slots], T]) -> list[T]:
    slots = Slots(jobs - len(cells))

    def one(cell: Cell) -> T:
        try:
            return work(cell, slots)
        finally:
            slots.release()

    threads = ThreadPoolExecutor(jobs, "cell")
    try:
        return [awaited(future) for future in [threads.submit(one, cell) for cell in cells]]
    finally:
        threads.shutdown(cancel_futures=True)
