"""The sequences, and their shell commands."""

import subprocess

import pytest
from support.operating import cell_with

from testbed.operations import sequences, steps
from testbed.operations.steps import Batch
from testbed.runner.hunts.sequence_search import first_of_its_wave


def test_a_sequence_depends_on_its_number_and_the_seed():
    cell, reseeded = cell_with(), cell_with(crash={"seed": 1})
    assert sequences.numbered(cell, 1) == sequences.numbered(cell_with(), 1)
    assert sequences.numbered(cell, 1) not in (sequences.numbered(cell, 3), sequences.numbered(reseeded, 1))


@pytest.mark.parametrize("seed", range(5))
def test_the_first_sequence_has_each_operation_however_many_there_are(seed):
    operations = {f"op{n}": "kv $VALUE" if n % 2 else "kv" for n in range(32)}
    cell = cell_with(operations, crash={"seed": seed})
    assert {one.name for one in steps.that_fit(cell, sequences.numbered(cell, 0))} == set(operations)


@pytest.mark.parametrize("sector", [512, 4096])
def test_keys_collide_and_each_value_is_new_and_of_a_size_around_the_sector(sector):
    cell = cell_with({"put": "echo $KEY $VALUE"}, disk={"sector": sector})
    script = "\n".join(steps.in_a_subshell(cell, one) for one in sequences.numbered(cell, 0))
    lines = subprocess.run(
        ["sh", "-c", script], capture_output=True, text=True, check=True
    ).stdout.splitlines()
    keys, values = zip(*(line.split() for line in lines), strict=True)
    sizes = sorted(map(len, values))
    assert len(set(keys)) <= 4 and len(set(values)) == len(values) == 32
    assert sizes[0] <= 32 and sector < sizes[-1] <= 3 * sector


def test_a_comment_or_an_exit_in_an_operation_does_not_swallow_the_next():
    cell = cell_with({"put": "echo $KEY; exit 0 # done"})
    operations = sequences.numbered(cell, 0)
    own, _ = steps.crashing(cell, operations, Batch([5]))
    done = subprocess.run(["sh", "-c", own.workload.steps[0]], capture_output=True, text=True, check=True)
    assert done.stdout.split() == [f"k{one.key}" for one in operations[:5]]


def test_each_crashed_operation_is_a_step_of_its_own_and_so_is_the_start():
    cell = cell_with(start="server &")
    operations = sequences.numbered(cell, 0)
    quick, firsts = steps.crashing(cell, operations, Batch([4, 5, 9]))
    assert (firsts, quick.crashed_steps, quick.workload.steps[0]) == (
        [0, 1, 4, 5, 6, 9],
        (3, 4, 6),
        "server &",
    )
    whole, firsts = steps.crashing(cell, operations, Batch([9], restarts=True, holds=True))
    assert firsts == [0, 1, 9, 10, 11]
    assert [("slow" in one.schedules, one.crash.restart) for one in (quick, whole)] == [
        (False, False),
        (True, True),
    ]


def test_the_waves_widen_to_eight():
    assert [first_of_its_wave(number) for number in range(17)] == [0, 1, 1, *[3] * 4, *[7] * 8, 15, 15]
