"""What a further disk costs a cell that does not use it."""

import statistics
from collections.abc import Iterator

from benchmark.rig import Row, command

_MOST, _PAIRS = 1.1, 3
_ONE = 'workload.journal = "append-log"\n'
_TWO = _ONE + 'disks.idle.path = "/data/idle"\n'


def idle_disk() -> Iterator[Row]:
    """The first pair only fills the cache."""
    pairs = [(command(_ONE).seconds, command(_TWO).seconds) for _ in range(1 + _PAIRS)][1:]
    one, two = map(statistics.median, zip(*pairs, strict=True))
    measured = f"{two / one:.2f} times as long ({one:.1f} s to {two:.1f} s)"
    yield Row("a second disk that is idle", measured, f"at most {_MOST}", two / one <= _MOST)
