"""Steps that run at the same time."""

import threading
import time

import pytest

from testbed.base.cancellation import Cancellation
from testbed.base.together import together
from testbed.errors import Cancelled, UsageError


def slow(cancellation):
    for _ in range(1000):
        cancellation.check()
        time.sleep(0.01)


def test_the_steps_overlap_and_the_results_keep_their_order():
    meeting = threading.Barrier(2, timeout=10)
    assert together(
        Cancellation(), lambda _: (meeting.wait(), "a")[1], lambda _: (meeting.wait(), "b")[1]
    ) == ["a", "b"]


def test_a_failure_stops_the_other_step_but_not_the_run():
    def misspelt(_):
        raise UsageError("no such package")

    run, started = Cancellation(), time.monotonic()
    with pytest.raises(UsageError):
        together(run, slow, misspelt)
    assert time.monotonic() - started < 5
    run.check()


def test_the_runs_deadline_stops_the_steps():
    with pytest.raises(Cancelled, match="deadline"):
        together(Cancellation(0.02), slow, slow)
