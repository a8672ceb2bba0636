"""Bugs that only an awkward order of writes or threads shows, and their safe forms, with no budget."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from benchmark.known_answers import compiled
from benchmark.rig import Row, command

WAYS = ["index-first", "backup", "long-write", "two-copies", "impatient", "group-commit", "two-stores"]

_BUSY_PROCESSES, _REPEATS = 4, 10
_VARIANTS: list[dict[str, object]] = [
    {"filesystem": "ext4"},
    {"filesystem": "xfs"},
    {"filesystem": "btrfs"},
    {"filesystem": "ext4", "bytes": 4 << 20},
    {"filesystem": "btrfs", "bytes": 4 << 20},
    {"noise": 2000},
]


def plan(program: Path, ways: Sequence[str] = WAYS, **axes: object) -> str:
    """btrfs shows data only with a commit, which has the backup's rename too. It tears no write within 32 KiB."""
    steps = ", ".join(f'{step} = "/files/orders {step}"' for step in ("setup", "run", "recover"))
    matrix = {"filesystem": "ext4", "way": list(ways), "safe": ["no", "yes"], "bytes": 8192} | axes
    spared = ["backup", "long-write", "two-copies"] if matrix["bytes"] == 8192 else ["backup"]
    unsafe = [way for way in ways if matrix["filesystem"] != "btrfs" or way not in spared]
    return f"""
        guest.files = "{program}"
        workload = {{ {steps} }}
        matrix = {{ {", ".join(f"{axis} = {values!r}" for axis, values in matrix.items())} }}
        crash.checks = 0
        expect = {{ where = {{ safe = "no", way = {unsafe} }}, verdict = "fail" }}
        """


def orders() -> Iterator[Row]:
    """`command` stops the benchmark at a wrong answer."""
    with tempfile.TemporaryDirectory() as folder:
        program = compiled("orders", Path(folder))
        for axes in _VARIANTS:
            run = command(plan(program, WAYS, **axes))
            failed = sum(cell.verdict == "fail" for cell in run.result.cells)
            measured = f"{failed} of {len(run.result.cells)} cells fail, as expected, in {run.seconds:.0f} s"
            yield Row(f"seven awkward orders in static C, with {axes}", measured, "all as expected", True)


def busy_host() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as busy:
        for _ in range(_BUSY_PROCESSES):
            busy.callback(
                busy.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"])).kill
            )
        seeds = list(range(_REPEATS))
        cells = command(plan(compiled("orders", Path(folder)), seed=seeds)).result.cells
    right = sum(cell.as_expected for cell in cells)
    what = f"the same, {_REPEATS} times beside {_BUSY_PROCESSES} busy processes"
    yield Row(what, f"{right} of {len(cells)} as expected", "all", right == len(cells))
