"""How many checks decide a workload. The limit is one for each distinct tree, which is given beside them."""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

from benchmark.rig import FIVE_APPENDS, ONE_EXECUTION, Row, prepared
from testbed.base import bundled
from testbed.check.check import Checked
from testbed.crash.replay import Replay
from testbed.judge.evidence import Observation
from testbed.report import wording
from testbed.results import Coverage
from testbed.spaces.blocks import Blocks
from testbed.vm.agent.files import TreeDigest

_SQLITE_MODES = ("delete-full", "delete-extra", "wal-normal", "wal-full")
_WORKLOADS = bundled.PLANS / "workloads"


@dataclass(frozen=True)
class Explored:
    """One cell's exploration, without its baseline and its explanations."""

    coverage: Coverage
    trees: int  # where no digest was taken, trees that recover alike count as one
    classes: Counter[str]
    seconds: float

    @property
    def is_all_decided(self) -> bool:
        return self.coverage.decided == self.coverage.states and self.coverage.inference == "used"

    def __str__(self) -> str:
        return (
            f"{self.coverage.checks:,} checks ({self.coverage.audited} audit) for {self.trees:,} trees decide "
            f"{wording.decided(self.coverage)} states in {self.seconds:.0f} s"
        )


def explored(plan: str, jobs: int = 1) -> Explored:
    digests: dict[Observation, set[TreeDigest]] = {}
    infer = Blocks.infer

    def counting(*arguments: Any) -> Checked:
        checked = infer(*arguments)
        digests.setdefault(checked.observation, set()).update([checked.tree] if checked.tree else [])
        return checked

    with prepared(plan, jobs) as session, mock.patch.object(Blocks, "infer", counting):
        started = time.monotonic()
        found = Replay(session).run()
        seconds = time.monotonic() - started
        if found.evidence.stop:
            raise found.evidence.stop.problem
        records = session.oracle.judge(found.evidence).records
    trees = sum(max(1, len(alike)) for alike in digests.values())
    return Explored(found.coverage, trees, Counter(record.durability for record in records), seconds)


def _python(script: Path, guest: str = "") -> str:
    steps = ", ".join(
        f'{step} = "python3 /files/{script.name} {step}"' for step in ("setup", "run", "recover")
    )
    return f'guest.files = ["{script}", "{_WORKLOADS}/marker.py"]\n{guest}\nworkload = {{ {steps} }}\n'


def _row(what: str, found: Explored, most: int) -> Row:
    return Row(
        what, str(found), f"all, in at most {most}", found.is_all_decided and found.coverage.checks <= most
    )


def appends() -> Iterator[Row]:
    for filesystem in ("ext4", "xfs", "btrfs", "f2fs"):
        found = explored(f'{FIVE_APPENDS}matrix.filesystem = "{filesystem}"\ncrash.checks = 250\n')
        what = f"five 64 KiB appends on {filesystem}"
        yield Row(what, str(found)) if filesystem == "f2fs" else _row(what, found, 30)


def sqlite() -> Iterator[Row]:
    for mode in _SQLITE_MODES:
        found = explored(
            _python(_WORKLOADS / "sqlite_rows.py")
            + f'matrix.mode = "{mode}"\ncrash.checks = 350\ncrash.restart = false\n'
        )
        yield _row(f"SQLite `{mode}` on ext4, all schedules", found, 350)


def rocksdb() -> Iterator[Row]:
    workload = _python(Path(__file__).with_name("rocksdb_puts.py"), 'guest.pip = "rocksdict"')
    found = explored(workload + ONE_EXECUTION + "crash.checks = 250\n")
    assert set(found.classes) <= {"durable", "unproven"}
    yield _row("RocksDB, 30 synced puts on ext4", found, 250)
