"""The measurements. Each ratio is between figures from one call."""

import statistics
import threading
import time
from collections.abc import Iterator
from itertools import islice

from benchmark.known_answers import known_answers
from benchmark.rig import Row, command, prepared
from testbed.base import bundled
from testbed.base.limits import MiB
from testbed.crash.replay import Replay
from testbed.crash.session import CellSession
from testbed.disk.crash_states import CrashStateDisk
from testbed.disk.overlay import Overlay
from testbed.report import wording
from testbed.search.explorer import Explorer
from testbed.store.cell_folder import BASELINE_TRACE
from testbed.workload import capture, remote
from testbed.workload.supervision import Setting

_ONE_EXECUTION = 'crash.provoke = "none"\n'
_APPEND_LOG = _ONE_EXECUTION + 'workload.journal = "append-log"\n'
_FIVE_APPENDS = _APPEND_LOG + 'matrix.records = 5\nmatrix.record_size = "64KiB"\n'
_COLD_SAMPLES, _WARM_SAMPLES, _REPEATS, _PAIRS = 5, 60, 3, 5


def appends() -> Iterator[Row]:
    """Checks needed to decide every state of five fsynced 64 KiB appends."""
    plan = _FIVE_APPENDS + 'matrix.filesystem = ["ext4", "xfs", "btrfs", "f2fs"]\ncrash.checks = 250\n'
    for cell, most in zip(command(plan).result.cells, (200, 30, 30, None), strict=True):
        yield Row(
            f"five 64 KiB appends on {cell.params['filesystem']}",
            f"{cell.coverage.checks} checks decide {wording.coverage(cell)} states",
            f"all, in at most {most} checks" if most else "",
            cell.coverage.exhaustive and cell.coverage.checks <= most if most else None,
        )


def speed() -> Iterator[Row]:
    """A cold boot for each state, a warm guest that checks every state, and the testbed; then the quickstart."""
    with prepared(_FIVE_APPENDS + "crash.checks = 1000\n") as session:
        boot, cold = _cold_checks(session)
        warm = _warm_checks(session)
        started = time.monotonic()
        found = Replay(session).run()
        ours, checks, states = time.monotonic() - started, found.coverage.checks, int(found.coverage.states)
    if found.evidence.problem:
        raise found.evidence.problem
    mean = ours / checks
    yield Row(
        "(a) a cold boot for each state",
        f"{cold:.2f} s a check, {boot:.2f} s of it to boot; {_all(cold, states)}",
    )
    yield Row("(b) a warm guest, every state", f"{warm * 1000:.0f} ms a check; {_all(warm, states)}")
    yield Row("(c) the testbed", f"{mean * 1000:.0f} ms a check; {ours:.1f} s for all {states:,} states")
    yield Row(
        "the mean check, (a) against (c)", f"{cold / mean:.0f} times faster", "at least 60", cold / mean >= 60
    )
    command("quickstart")
    quick = statistics.median(command("quickstart").seconds for _ in range(_REPEATS))
    measured = f"{quick:.1f} s: {quick / cold:.1f} times (a), {quick / boot:.1f} times a bare boot"
    yield Row("the whole quickstart", measured, "at most 3 times (a)", quick <= 3 * cold)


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
            guest.insert(Overlay.over(disk))
            assert guest.mount(session.cell.filesystem) is None
            recover = guest.start(session.guest.command(str(session.cell.workload.recover), None))
            assert recover.wait(300) and recover.status == 0
        wholes.append(time.monotonic() - started)
    return statistics.mean(boots), statistics.mean(wholes)


def _warm_checks(session: CellSession) -> float:
    disks, started = _sample(session, _WARM_SAMPLES), time.monotonic()
    for disk in disks:
        session.recovery.check(disk, remote.Scenario(None, 0, 0))
    return (time.monotonic() - started) / len(disks)


def jobs() -> Iterator[Row]:
    """Two jobs against one: across cells, and within one cell."""
    plans = {
        "across four cells": _APPEND_LOG
        + "matrix.seed = [1, 2, 3, 4]\nmatrix.records = 5\ncrash.checks = 1000\n",
        "within one cell": _APPEND_LOG + "matrix.records = 25\ncrash.checks = 5000\n",
    }
    command(_APPEND_LOG + "crash.checks = 0\n")  # or the first run would pay for filling the cache
    for name, plan in plans.items():
        one, two = (command(plan, "--jobs", count) for count in "12")
        ratio = one.seconds / two.seconds
        runs = "; ".join(f"{run.seconds:.1f} s on {run.cores:.2f} cores" for run in (one, two))
        yield Row(f"two jobs, {name}", f"{ratio:.2f} times as fast ({runs})", "at least 1.6", ratio >= 1.6)


def sqlite() -> Iterator[Row]:
    """One execution of each of the SQLite plan's ext4 cells, within the default budget."""
    text = (
        (bundled.PLANS / "sqlite.toml")
        .read_text("utf-8")
        .replace('"workloads/', f'"{bundled.PLANS}/workloads/')
    )
    for cell in command(_ONE_EXECUTION + text, "--only", "filesystem=ext4").result.cells:
        measured = (
            f"{cell.coverage.checks} checks decide {wording.coverage(cell)} states; {cell.seconds:.0f} s"
        )
        yield Row(f"SQLite {cell.params['mode']} on ext4", measured, "exhaustive", cell.coverage.exhaustive)


def records() -> Iterator[Row]:
    """The basic states of ten times as many fsynced records.

    On btrfs, recovery reads about as much for many as for few, so any growth is the host's own. On ext4 it reads
    the whole journal, a block at a time, and the host has to serve that.
    """
    for filesystem, count in (("btrfs", 100), ("ext4", 10)):
        few, many = _host_cost(filesystem, count), _host_cost(filesystem, 10 * count)
        name, gated = f"{count} to {10 * count:,} records on {filesystem}", count == 100
        for what, unit, most in (
            ("checks", "", 12),
            ("host time", " ms a check", 2),
            ("serving I/O", " ms a check", 0),
        ):
            growth = many[what] / few[what]
            measured = f"{growth:.1f} times ({few[what]:,.4g} to {many[what]:,.4g}{unit})"
            target = (f"at most {most}", growth <= most) if most and gated else ("", None)
            yield Row(f"{name}: {what}", measured, *target)


def _host_cost(filesystem: str, count: int) -> dict[str, float]:
    """Host time is this process's CPU time; serving I/O is the part of it that the disk's thread took."""
    axes = f'matrix = {{ filesystem = "{filesystem}", records = {count}, record_size = 64 }}\n'
    with prepared(_APPEND_LOG + axes + "crash.checks = 0\n") as session:
        (server,) = [thread for thread in threading.enumerate() if thread.name == "nbd"]
        clock = time.pthread_getcpuclockid(server.ident or 0)
        everything, serving = time.process_time(), time.clock_gettime(clock)
        found = Replay(session).run()
        assert session.oracle.judge(found.evidence).verdict == "pass"
        everything, serving = time.process_time() - everything, time.clock_gettime(clock) - serving
    checks = found.coverage.checks
    return {"checks": checks, "host time": 1000 * everything / checks, "serving I/O": 1000 * serving / checks}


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
    capture.run_to_the_end(session.guest, session.prepared.base, session.folder, "timed", setting)
    first, *_, last = (event.microseconds for event in session.folder.trace("timed").events if event.mark)
    return (last - first) / 1e6


def memory() -> Iterator[Row]:
    """A gibibyte written with no flush in between, and read back by each check."""
    plan = """
        disk.size = "2GiB"
        crash = { checks = 4, provoke = "none" }
        [workload]
        run = '''mark begin big whole
            yes 0123456789abcdefghij | head -c 1M > /tmp/piece
            for n in $(seq 64); do cat /tmp/piece; done > /tmp/chunk
            for n in $(seq 16); do cat /tmp/chunk; done > new
            sync new; mv new big; sync .; mark ack big whole'''
        recover = "[ ! -e big ] || { cat big > /dev/null; echo big whole; }"
        """
    peak = command(plan, "--jobs", "1").peak_bytes / MiB
    yield Row("a trace with 1 GiB of writes", f"{peak:.0f} MiB at the peak", "under 300 MiB", peak < 300)


PARTS = {
    part.__name__: part for part in (appends, speed, jobs, sqlite, supervisor, known_answers, memory, records)
}
