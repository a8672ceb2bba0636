"""Methods `reset` and `kill`: where they strike, and that replay knows what a real reset leaves."""

import re
from pathlib import Path

import pytest
from support.driving import classes, kinds

from testbed.base.cancellation import Cancellation
from testbed.base.slots import Slots
from testbed.crash.live import Live
from testbed.crash.replay import Replay
from testbed.crash.session import Study
from testbed.plan.loader import cells_of
from testbed.vm.launcher import Launcher
from testbed.workload.recovery import Checker

pytestmark = pytest.mark.guest


def test_replay_gives_what_a_live_reset_left(tmp_path):
    """One record is in the disk's cache and one in the page cache, so replay has more than one answer."""
    (cell,) = cells_of(
        {
            "workload": {
                "setup": ": > log",
                "run": "mark begin a; echo a >> log; sync log; mark ack a; mark begin b; echo b >> log; mark ack b",
                "recover": "cat log",
            },
            "matrix": {"filesystem": "ext4:nobarrier,commit=600"},
            "crash": {"method": "reset", "trials": 1, "checks": 0},
        },
        Path(),
    )
    with Checker(cell, Launcher(cell, [], Cancellation()), tmp_path / "log") as checker:
        study = Study(checker, tmp_path, Slots(), Cancellation())
        Live(study, study.prepare()).run()
        (trial,) = study.trials
        Replay(study, trace=trial.trace, since=trial.cut).run()
    live, replayed = (
        {tuple(study.evidence.observations[seen.observation].held) for seen in execution.sightings}
        for execution in study.evidence.executions
    )
    assert live == {("a",)}
    assert live < replayed
    assert ("a", "b") not in replayed


IN_PLACE = '''
    [workload]
    setup = "echo 0 > f"
    run = """
    for value in 1 2; do
        mark begin f $value
        : > $TARGET
        mark point emptied
        sleep 0.5
        echo $value > $TARGET
        [ $TARGET = f ] || mv $TARGET f
        mark ack f $value
    done
    """
    recover = "if read -r value < f; then echo f $value; fi"

    [crash]
    method = "kill"
    at = "{{ at }}"
    trials = 2
'''


def test_kill_strikes_where_it_is_told_and_says_so(testbed):
    run = testbed.run(
        IN_PLACE
        + """
        [matrix]
        target = ["f", "new"]
        at = ["acks", "points", "random"]

        [[exclude]]
        where = { target = "new", at = ["acks", "points"] }

        [[exclude]]
        where = { target = "f", at = "random" }
        """
    )
    at_acks, at_points, renaming = run.cells
    assert [trial["struck"] for trial in at_acks["trials"]] == ["at the ack of 'f'"] * 2
    assert at_acks["verdict"] == "pass"
    assert [(t["struck"], t["kinds"]) for t in at_points["trials"]] == [
        ("at the point 'emptied'", ["lost"])
    ] * 2
    assert kinds(at_points) == {"lost"}
    assert at_points["trials"][0]["cut"] < at_points["trials"][1]["cut"]
    assert re.fullmatch(r"\d+ ms after the (begin of|point|ack of) '\w+'", renaming["trials"][0]["struck"])
    assert renaming["verdict"] == "pass"
    assert "durable" not in classes(renaming) | classes(at_acks)
