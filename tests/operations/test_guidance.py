"""Which steps are crashed, and which calls count as one place."""

import pytest
from support.calls import call, record_of, returned
from support.operating import cell_with, watched

from testbed.operations import guidance, sequences
from testbed.operations.places import placed
from testbed.syscalls import flags


def checkpoints_after_40_puts(operations):
    puts = sum(one.name == "put" for one in operations)
    own = {"put": [1], "delete": [2], "compact": [3]}[operations[-1].name]
    return [*own, 4] if operations[-1].name == "put" and puts == 40 else own


@pytest.mark.parametrize("seed", range(5))
def test_the_one_step_with_a_new_place_is_among_the_few_that_are_crashed(seed):
    cell = cell_with(crash={"seed": seed})
    steps = watched(sequences.numbered(cell, 2), checkpoints_after_40_puts)
    features, rare = guidance.features(cell, steps), [len(one.calls) for one in steps].index(2)
    first, further, last = guidance.choose(cell, features, set())
    assert rare in first.indexes and len(first.indexes) + len(further.indexes) <= 12 < len(steps) / 10
    assert last == first._replace(restarts=True, holds=True)

    known = {feature for index in (*first.indexes, *further.indexes) for feature in features[index].every}
    assert not any(one.restarts or rare in one.indexes for one in guidance.choose(cell, features, known))


def test_with_no_restarts_the_new_places_still_get_the_holds():
    cell = cell_with(crash={"restart": False})
    features = guidance.features(cell, watched(sequences.numbered(cell, 0), checkpoints_after_40_puts))
    assert [one.holds for one in guidance.choose(cell, features, set())] == [True, False]


def places_of(*calls):
    events = (event for one in calls for event in (one, returned(one["id"])))
    return [one.place for one in placed(record_of(*events))]


def test_an_interpreter_has_one_stack_so_the_kinds_of_file_tell_places_apart():
    paths = ["/data/000001.log", "/data/000002.log", "/data/checkpoint"]
    first, second, third = places_of(*(call(n, path=path) for n, path in enumerate(paths, 1)))
    assert first == second != third


def test_a_name_that_is_made_up_is_the_same_place_in_each_sequence():
    def creating(name):
        return places_of(call(1, "openat", "metadata", f"/data/{name}", flags=flags.O_EXCL))

    assert creating("tmpab_cd.tmp") == creating("tmpxyzzy.tmp") != creating("tmpxyzzy.lock")
