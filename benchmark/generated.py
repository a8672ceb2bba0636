"""The speed of generated workloads, beside a cold boot."""

import statistics
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from benchmark.rig import Row
from testbed.base.cancellation import Cancellation
from testbed.base.text import plural
from testbed.hunt import generators
from testbed.hunt.hunter import Hunter, hunter_for
from testbed.hunt.sequence import Sequence
from testbed.hunt.shares import Share
from testbed.plan.cell import Cell
from testbed.runner import plans
from testbed.store.hunt_schema import Hunt
from testbed.vm.launcher import Launcher

_BOOTS = 3


def generated() -> Iterator[Row]:
    """With one guest. The times include making the sequences, and shrinking what they find."""
    with tempfile.TemporaryDirectory() as name:
        tables = {"workload": {"generate": "random"}, "matrix": {"filesystem": ["ext4", "xfs", "btrfs"]}}
        for cell in plans.cells_of(tables, Path(name)):
            with hunter_for(cell, Path(name, "log"), Cancellation()) as hunter:
                hunter.search(Share(range(1), Hunt(), 60, 60), first := Hunt())
                yield from _rows(cell, hunter, first)


def _rows(cell: Cell, hunter: Hunter, first: Hunt) -> Iterator[Row]:
    boot, left_out = statistics.mean(_boot_seconds(cell) for _ in range(_BOOTS)), first.unsupported
    short = (generators.random_sequence(0, number, left_out, calls=4) for number in range(100))
    single = (generators.exhaustive_sequence(n, left_out) for n in range(generators.numbers_up_to(1)))
    usual = (generators.random_sequence(0, number, left_out) for number in range(30))
    yield Row(f"{cell.filesystem.type}: a cold boot", f"{boot:.2f} s")
    for what, sequences, target in (
        ("sequences of four calls", short, 4),
        ("sequences of one change, which is all of them", filter(None, single), 12),
        ("random sequences", usual, None),
    ):
        found, seconds = _timed(hunter, sequences)
        yield Row(
            f"{cell.filesystem.type}: {found.sequences} {what}",
            f"{seconds:.1f} s, or {seconds / boot:.1f} boots; {found.sequences / seconds:.1f} sequences and "
            f"{found.checks / seconds:.1f} checks a second; {plural(len(found.findings), 'finding')}",
            f"at most {target} boots" if target else "",
            seconds <= target * boot if target else None,
        )


def _boot_seconds(cell: Cell) -> float:
    launcher = Launcher(cell, [], Cancellation())
    launcher.start().close()  # it finds the images
    started = time.monotonic()
    with launcher.start(cold=True):
        return time.monotonic() - started


def _timed(hunter: Hunter, sequences: Iterable[Sequence]) -> tuple[Hunt, float]:
    found, started = Hunt(), time.monotonic()
    for number, sequence in enumerate(sequences):
        hunter.try_one(number, sequence, Hunt(), found)
    return found, time.monotonic() - started
