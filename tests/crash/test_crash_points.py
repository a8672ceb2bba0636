"""Where the trials of a live method crash."""

import pytest

from testbed.crash import crash_points
from testbed.disk.overlay import Overlay
from testbed.disk.recorder import Recorder
from testbed.errors import Inconclusive
from testbed.judge.history import History
from testbed.plan.tables.crash import CrashTable
from testbed.trace import marks
from testbed.trace.format import Trace


def trace_of(folder, *lines):
    disk = Recorder(Overlay(4096, 4096))
    disk.start(folder / "trace")
    for line in lines:
        disk.mark(marks.parse(line.encode()))
    disk.stop()
    return Trace(folder / "trace")


def test_trials_are_spread_over_the_acks_and_end_at_the_last(tmp_path):
    trace = trace_of(tmp_path, *(f"ack k{number}" for number in range(9)))
    assert [point.count for point in crash_points.choose(CrashTable(trials=3), trace)] == [3, 6, 9]


def test_every_point_gets_one_trial_before_any_gets_two(tmp_path):
    trace = trace_of(tmp_path, "point a", "point a", "point b", "ack k")
    chosen = crash_points.choose(CrashTable(at="points"), trace)
    assert [(point.name, point.count) for point in chosen] == [("a", 1), ("b", 1), ("a", 2)]
    with pytest.raises(Inconclusive, match="run made none"):
        crash_points.choose(CrashTable(at="points"), trace_of(tmp_path, "ack k"))


def test_the_seed_fixes_the_random_crash_points(tmp_path):
    trace = trace_of(tmp_path, "begin k", "ack k")
    one, again, other = (crash_points.choose(CrashTable(at="random", seed=seed), trace) for seed in (1, 1, 2))
    assert one == again != other


@pytest.mark.parametrize(
    ("lines", "sound"),
    [
        (["ack a 1", "ack b 1"], True),
        (["begin a 1", "ack a 1", "begin a --deleted", "ack a --deleted"], True),
        (["ack a 1", "ack a --deleted"], False),
        (["ack a 1", "ack a 2", "ack a 1"], False),
        (["begin a 1", "ack a 1", "ack b 1"], False),
    ],
)
def test_a_live_crash_needs_begins_where_it_could_blame_a_correct_program(tmp_path, lines, sound):
    history = History([], trace_of(tmp_path, *lines).marks(), len(lines))
    if sound:
        crash_points.require_begins(history)
    else:
        with pytest.raises(Inconclusive, match="has no begin"):
            crash_points.require_begins(history)
