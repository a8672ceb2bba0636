"""Which of many like steps the restarts begin in, on a real kernel."""

import pytest
from support.cells import session_of

from testbed.crash.restart.repeats import in_a_repeated_step
from testbed.store.cell_folder import BASELINE_TRACE

pytestmark = pytest.mark.guest

SAVING = """
if [ $1 = 4 ]; then
    echo $1 >> log
else
    echo $1 >> log
fi
"""


def restarted_steps(tmp_path, step, **tables):
    """Of eight steps, each with its number in the place of N."""
    workload = {
        "setup": f": > log; : > other; echo '{SAVING}' > save",
        "run": [step.replace("N", str(number)) for number in range(1, 9)],
        "state": "cat log* other",
    }
    with session_of(tmp_path, {"workload": workload, **tables}) as session:
        trace = session.folder.trace(BASELINE_TRACE)
        is_repeated = in_a_repeated_step(session.cell, trace, session.folder.record(BASELINE_TRACE))
    begins = [cut for cut, mark in trace.marks() if mark.verb == "begin"]
    return [number for number, cut in enumerate(begins, 1) if not is_repeated(cut)]


@pytest.mark.parametrize(("coverage", "steps"), [("basic", [1, 7, 8]), ("exhaustive", [*range(1, 9)])])
def test_steps_that_differ_only_in_numbers_are_one_loop(tmp_path, coverage, steps):
    assert restarted_steps(tmp_path, "echo N >> logN", gate={"coverage": coverage}) == steps


@pytest.mark.parametrize(
    "step",
    [
        pytest.param("sh save N", id="another line"),
        pytest.param("f=log; [ N != 4 ] || f=other; echo N >> $f", id="another file"),
        pytest.param("echo N | dd of=logN bs=$((N == 4 ? 9000 : 9)) conv=sync", id="more pages"),
        pytest.param("w=cat; [ N != 4 ] || w='head -9'; echo N | $w >> log", id="another program"),
    ],
)
def test_a_step_with_other_calls_is_restarted_and_so_are_its_neighbours(tmp_path, step):
    assert restarted_steps(tmp_path, step) == [1, 3, 4, 5, 7, 8]
