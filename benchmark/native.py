"""What `--native` saves on programs that are slow under emulation."""

import statistics
import time
from collections.abc import Callable, Iterator

from benchmark.rig import Row, command, prepared
from testbed.check import native as on_the_host
from testbed.check.check import Check
from testbed.crash.session import CellSession
from testbed.runner import plans
from testbed.workload.remote import Scenario

_REPEATS = 3
_LEAST_GAIN, _MOST_BOOTS = 5, 30
_ONE_RECORD = 'workload.run = "mark begin k v; echo k v > log; sync; mark ack k v"\n'
_NODE = """
guest = { image = "debian-13", packages = ["nodejs"] }
workload.setup = ": > log"
workload.recover = '''node -e 'process.stdout.write(require("fs").readFileSync("log"))' '''
"""
_JVM = """
guest.packages = ["default-jdk-headless"]
workload.setup = '''
: > log
echo 'class Show { public static void main(String[] words) throws Exception {
    System.out.print(java.nio.file.Files.readString(java.nio.file.Path.of("log"))); } }' > Show.java
javac Show.java'''
workload.recover = "java Show"
"""


def native() -> Iterator[Row]:
    with prepared(plans.load("postgresql", ["setting=defaults"]).cells[0]) as session:
        yield _one_check("PostgreSQL", session)
    for name, plan in (("a JVM", _JVM), ("Node.js", _NODE)):
        with prepared(_ONE_RECORD + plan) as session:
            yield _one_check(name, session)


def postgresql() -> Iterator[Row]:
    with prepared(plans.load("postgresql", ["setting=defaults"]).cells[0]) as session:
        boot = _median(lambda: session.guest.launcher.start(cold=True).close())
    seconds = command("postgresql", "--only", "setting=defaults", "--native").seconds
    yield Row(
        "PostgreSQL's ready plan, one cell, with `--native`",
        f"a pass in {seconds:.0f} s, or {seconds / boot:.0f} cold boots",
        f"at most {_MOST_BOOTS} boots",
        seconds / boot <= _MOST_BOOTS,
    )


def _one_check(what: str, session: CellSession) -> Row:
    """Of the tree that `run` leaves."""
    recovery, disk, scenario = session.recovery, session.prepared.final, Scenario(None, 0, 0)
    assert disk
    copy = recovery.copy_of(disk)

    def natively() -> None:
        found = on_the_host.recover(session.guest, copy, [], scenario, recovery.timeout)
        assert found and found[0].observation == session.prepared.baseline.after_run

    guest, host = _median(lambda: recovery.check(Check(disk, scenario))), _median(natively)
    measured = f"{guest / host:.1f} times as fast ({guest:.2f} s to {host:.2f} s)"
    return Row(
        f"a check of {what}, with `--native`",
        measured,
        f"at least {_LEAST_GAIN}",
        guest / host >= _LEAST_GAIN,
    )


def _median(work: Callable[[], object]) -> float:
    seconds = []
    for _ in range(_REPEATS):
        started = time.monotonic()
        work()
        seconds.append(time.monotonic() - started)
    return statistics.median(seconds)
