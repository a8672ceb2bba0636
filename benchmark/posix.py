"""The models: whether real filesystems stay within them, and what the notes from them cost a passing cell."""

import time
from collections.abc import Iterator
from itertools import product

from benchmark.real_trees import compare
from benchmark.rig import Row, prepared
from testbed.crash.replay import Replay
from testbed.explain.reliance import Reliance

_FORGETFUL = """
    [workload]
    run = "for k in a b; do mark begin $k 1; echo 1 > $k; sync $k; mark ack $k 1; done"
    recover = 'for k in a b; do if [ "$(cat $k)" = 1 ]; then echo $k 1; fi; done'
    """
_PASSING = {
    "a log with fsync": 'workload.journal = "append-log"\n',
    "a replacement with every sync": 'workload.journal = "atomic-file"\n',
    "new files, with no sync of their directory": _FORGETFUL,
}


def posix_note() -> Iterator[Row]:
    for what, plan in _PASSING.items():
        started = time.monotonic()
        with prepared(plan) as session:
            verdict = session.oracle.judge((found := Replay(session).run()).evidence).verdict
            cell = (middle := time.monotonic()) - started
            note = list(Reliance(session, found).notes())
            added = time.monotonic() - middle
        yield Row(
            f"the note: {what}",
            f"{added:.1f} s on top of {cell:.0f} s: {added / cell:.2f}; {'a' if note else 'no'} note",
            "at most 0.25",
            added <= cell / 4 and verdict == "pass" and bool(note) == (plan == _FORGETFUL),
        )


def posix_trees() -> Iterator[Row]:
    for filesystem, seeds in product(("ext4", "xfs"), (range(20, 28), range(120, 126))):
        found = compare(filesystem, seeds, 100)
        yield Row(
            f"trees that {filesystem} leaves, seeds from {seeds[0]}",
            f"{found.trees} trees, {found.incomplete} incomplete; not in the model: {found.exceptions or 'none'}",
            "none",
            not found.exceptions,
        )
