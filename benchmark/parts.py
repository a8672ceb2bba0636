"""The measurements. Each ratio is between figures from one call."""

import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from benchmark.against_release import against_release
from benchmark.brute_force import inference
from benchmark.checks_needed import appends, rocksdb, sqlite
from benchmark.disks import idle_disk
from benchmark.explaining import explaining
from benchmark.faults import faults
from benchmark.generated import generated
from benchmark.growth import records, recoveries, steps
from benchmark.known_answers import known_answers
from benchmark.native import native, postgresql
from benchmark.operations import guided, planted_sequences
from benchmark.orders import busy_host, orders
from benchmark.own_environment import installs, own_environment
from benchmark.posix import posix_note, posix_trees
from benchmark.restarts import restarts
from benchmark.rig import APPEND_LOG, FIVE_APPENDS, Row, command, prepared
from benchmark.without_marks import without_marks
from testbed.base.limits import MiB
from testbed.capture import execution
from testbed.capture.supervision import Setting
from testbed.check.check import Check
from testbed.crash.replay import Replay
from testbed.crash.session import CellSession
from testbed.disk.crash_state_disk import CrashStateDisk
from testbed.disk.overlay import Overlay
from testbed.search.explorer import Explorer
from testbed.store.cell_folder import BASELINE_TRACE
from testbed.workload import remote

_COLD_SAMPLES, _WARM_SAMPLES, _PAIRS = 5, 60, 5


def speed() -> Iterator[Row]:
    """A cold boot for each state, a warm guest that checks every state, and the testbed."""
    with prepared(FIVE_APPENDS + "crash.checks = 1000\n") as session:
        boot, cold = _cold_checks(session)
        warm = _warm_checks(session)
        started = time.monotonic()
        found = Replay(session).run()
        ours, checks, states = time.monotonic() - started, found.coverage.checks, int(found.coverage.states)
    if found.evidence.stop:
        raise found.evidence.stop.problem
    mean = ours / checks
    yield Row(
        "(a) a cold boot for each state",
        f"{cold:.2f} s a check, {boot:.2f} s of it to boot; {_all(cold, states)}",
    )
    yield Row("(b) a warm guest, every state", f"{warm * 1000:.0f} ms a check; {_all(warm, states)}")
    yield Row("(c) the testbed", f"{mean * 1000:.0f} ms a check; {ours:.1f} s for all {states:,} states")
    yield Row("the mean check, (a) against (c)", f"{cold / mean:.0f} times faster")


def _all(seconds: float, states: int) -> str:
    return f"{seconds * states / 86400:,.0f} days for all, at that rate"


def _sample(session: CellSession, count: int) -> list[CrashStateDisk]:
    model = session.folder.crash_model(BASELINE_TRACE)
    explorer = Explorer(model, [(0, model.last_cut)], session.cell.crash.seed)
    return [CrashStateDisk(model, probe.state) for probe in islice(explorer.beyond(), count)]


def _cold_checks(session: CellSession) -> tuple[float, float]:
    """Mean seconds to boot, and to boot and check."""
    boots, wholes = [], []
    for disk in _sample(session, _COLD_SAMPLES):
        started = time.monotonic()
        with session.guest.launcher.start(cold=True) as guest:
            boots.append(time.monotonic() - started)
            guest.stack.insert(Overlay.over(disk))
            assert guest.stack.mount() is None
            recover = guest.start(session.guest.command(str(session.cell.workload.recover), None))
            assert recover.wait(300) and recover.status == 0
        wholes.append(time.monotonic() - started)
    return statistics.mean(boots), statistics.mean(wholes)


def _warm_checks(session: CellSession) -> float:
    disks, started = _sample(session, _WARM_SAMPLES), time.monotonic()
    for disk in disks:
        session.recovery.check(Check(disk, remote.Scenario(None, 0, 0)))
    return (time.monotonic() - started) / len(disks)


def jobs() -> Iterator[Row]:
    """Two jobs against one: across cells, and within one cell."""
    plans = {
        "across four cells": APPEND_LOG
        + "matrix.seed = [1, 2, 3, 4]\nmatrix.records = 5\ncrash.checks = 1000\n",
        "within one cell of 25 records": APPEND_LOG + "matrix.records = 25\ncrash.checks = 5000\n",
        "within one cell of 100 records": APPEND_LOG + "matrix.records = 100\ncrash.checks = 5000\n",
    }
    command(APPEND_LOG + "crash.checks = 0\n")  # or the first run would pay for filling the cache
    for name, plan in plans.items():
        one, two = (command(plan, "--jobs", count) for count in "12")
        ratio = one.seconds / two.seconds
        runs = "; ".join(f"{run.seconds:.1f} s on {run.cores:.2f} cores" for run in (one, two))
        yield Row(f"two jobs, {name}", f"{ratio:.2f} times as fast ({runs})", "at least 1.6", ratio >= 1.6)


def supervisor() -> Iterator[Row]:
    """The time from the first of 1,000 fsynced appends to the last, with and without the supervisor."""
    marked = 'workload.journal = "append-log"\nmatrix.records = 1000\n'
    bare = """
        [workload]
        setup = ": > log"
        run = '''mark begin log full
            dd if=/dev/zero of=log bs=4k count=1000 oflag=append,sync conv=notrunc; mark ack log full'''
        recover = "[ ! -s log ] || echo log full"
        """
    for name, plan, most in (
        ("two marks for each", marked, 1.5),
        ("by dd with O_SYNC, and no marks", bare, None),
    ):
        with prepared(plan) as session:
            assert session.prepared.supervised
            settings = (None, session.prepared.supervised.setting)
            runs = [[_run_seconds(session, setting) for setting in settings] for _ in range(_PAIRS)]
        without, under = map(statistics.median, zip(*runs, strict=True))
        measured = f"{under / without:.2f} times as long ({without:.1f} s to {under:.1f} s)"
        target = (f"at most {most}", under / without <= most) if most else ("", None)
        yield Row(f"the supervisor on 1,000 synced appends, {name}", measured, *target)


def _run_seconds(session: CellSession, setting: Setting | None) -> float:
    execution.run_to_the_end(session.guest, session.prepared.base, session.folder, "timed", setting)
    first, *_, last = (event.microseconds for event in session.folder.trace("timed").events if event.mark)
    return (last - first) / 1e6


def memory() -> Iterator[Row]:
    """A gibibyte written with no flush in between, and read back by each check."""
    plan = """
        disk.size = "2GiB"
        crash = { checks = 4, schedules = "quiet", restart = false }
        [workload]
        run = '''mark begin big whole
            yes 0123456789abcdefghij | head -c 1M > /tmp/piece
            for n in $(seq 64); do cat /tmp/piece; done > /tmp/chunk
            for n in $(seq 16); do cat /tmp/chunk; done > new
            sync new; mv new big; sync .; mark ack big whole'''
        recover = "[ ! -e big ] || { cat big > /dev/null; echo big whole; }"
        """
    peak = command(plan, "--jobs", "1").peak_bytes / MiB
    yield Row("a trace with 1 GiB of writes", f"{peak:.0f} MiB at the peak", "at most 222 MiB", peak <= 222)


def long_tests() -> Iterator[Row]:
    """The tests that take too long for each change."""
    words = [sys.executable, "-m", "pytest", "-q", "-m", "long"]
    done = subprocess.run(words, cwd=Path(__file__).parents[1], capture_output=True, text=True, check=False)
    if done.returncode:
        print(done.stdout, done.stderr, file=sys.stderr)
    yield Row("`pytest -m long`", done.stdout.strip().rpartition("\n")[2], "all pass", done.returncode == 0)


PARTS = {
    part.__name__: part
    for part in (
        appends,
        sqlite,
        rocksdb,
        speed,
        jobs,
        supervisor,
        memory,
        records,
        steps,
        recoveries,
        idle_disk,
        planted_sequences,
        guided,
        against_release,
        native,
        postgresql,
        inference,
        known_answers,
        orders,
        busy_host,
        restarts,
        faults,
        without_marks,
        explaining,
        posix_note,
        posix_trees,
        generated,
        own_environment,
        installs,
        long_tests,
    )
}
