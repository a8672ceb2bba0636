"""Methods `reset` and `kill`: where they crash, and that replay knows what a real reset leaves."""

import re

import pytest
from support.cells import session_of
from support.driving import classes, kinds

from testbed.crash.allowance import Allowance
from testbed.crash.exploration import Exploration
from testbed.crash.reset import Reset
from testbed.judge.evidence import Execution

pytestmark = pytest.mark.guest


def test_replay_gives_what_a_live_reset_left(tmp_path):
    """One record is in the disk's cache and one in the page cache, so replay has more than one answer."""
    tables = {
        "workload": {
            "setup": ": > log",
            "run": "mark begin a; echo a >> log; sync log; mark ack a; mark begin b; echo b >> log; mark ack b",
            "recover": "cat log",
        },
        "matrix": {"filesystem": "ext4:nobarrier,commit=600"},
        "crash": {"method": "reset", "trials": 1, "checks": 0},
    }
    with session_of(tmp_path, tables) as session:
        found = Reset(session).run()
        (trial,) = found.trials
        allowance = Allowance(session.cell.crash)
        Exploration(session, found, Execution(trial.trace), allowance, only=trial.cut).run()
    live, replayed = (
        {tuple(found.evidence.observations[seen.observation].values) for seen in execution.observed}
        for execution in found.evidence.executions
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


@pytest.mark.long
def test_kill_crashes_where_it_is_told_and_says_so(testbed):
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
