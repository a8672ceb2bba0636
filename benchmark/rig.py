"""The two ways in which the benchmark drives the testbed: its command, and one cell in this process."""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from testbed.base.cancellation import Cancellation
from testbed.base.slots import Slots
from testbed.crash.session import Study
from testbed.image import payload
from testbed.plan import loader
from testbed.results import RunResult
from testbed.store import folder as store
from testbed.vm.launcher import Launcher
from testbed.workload.recovery import Checker


@dataclass(frozen=True)
class Row:
    what: str
    measured: str
    target: str = ""
    met: bool | None = None


@dataclass(frozen=True)
class Timed:
    result: RunResult
    seconds: float
    cores: float  # the mean number in use, QEMU included
    peak_bytes: int  # of the testbed's own process, without QEMU


def command(plan: str, *flags: str) -> Timed:
    """`testbed run` on a bundled plan's name, or on a plan's text."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if "\n" in plan:
            (folder / "plan.toml").write_text(plan, "utf-8")
            plan = str(folder)
        words = [sys.executable, "-m", "testbed", "run", plan, "--out", str(folder / "run"), *flags]
        started, spent, peak = time.monotonic(), _children_seconds(), 0
        with (folder / "log").open("w") as log, subprocess.Popen(words, stdout=log, stderr=log) as process:
            while process.poll() is None:
                with suppress(OSError):
                    found = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())
                    peak = int(found[1]) * 1024 if found else peak
                time.sleep(0.05)
        if process.returncode:
            sys.exit(f"a plan did not give its expected verdicts:\n{(folder / 'log').read_text()}")
        seconds = time.monotonic() - started
        return Timed(
            store.read_result(folder / "run"), seconds, (_children_seconds() - spent) / seconds, peak
        )


def _children_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


@contextmanager
def captured(plan: str, jobs: int = 1) -> Iterator[Study]:
    """The one cell of a plan for a bundled journal, with its trace captured and its control checked."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "plan.toml").write_text(plan, "utf-8")
        (cell,) = loader.load(folder / "plan.toml").cells
        payload.pack_journals(folder / "journals.tar")
        with Checker(
            cell, Launcher(cell, [folder / "journals.tar"], Cancellation()), folder / "log"
        ) as checker:
            study = Study(checker, folder, Slots(jobs - 1), Cancellation())
            if not study.prepare():
                sys.exit(f"the control failed: {study.judgement().reason}")
            yield study
