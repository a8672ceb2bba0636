import pytest
from support.hunting import sequence

from testbed.hunt import generators
from testbed.hunt.sequence import KINDS, SYNCS, Sequence
from testbed.store.hunt_schema import Call


def kinds_in(sequences):
    return {call.kind for one in sequences if one for call in one.calls}


def test_a_seed_and_a_number_fix_a_sequence():
    one, same, *others = (
        generators.random_sequence(*pair, []).calls for pair in [(1, 2), (1, 2), (2, 2), (1, 3)]
    )
    assert one == same and one not in others


def test_random_sequences_have_every_kind_of_call_but_the_unsupported():
    drawn = [generators.random_sequence(0, number, ["mkfifo"]) for number in range(250)]
    assert kinds_in(drawn) == set(KINDS) - {"mkfifo"}
    assert all(one.calls[-1].kind in SYNCS for one in drawn)


def test_exhaustive_starts_with_each_single_change_and_each_related_sync():
    short = [generators.exhaustive_sequence(number, []) for number in range(generators.numbers_up_to(1))]
    endings = [tuple(one.calls[8:]) for one in short if one]
    assert len(endings) == len(set(endings))
    assert all(len(one) == 2 or one[0].kind in SYNCS for one in endings)
    assert {one[0].kind for one in endings} == set(KINDS) - {"fsync", "fdatasync", "sync", "close"}
    syncs = {(one[1].kind, one[1].path) for one in endings if one[0] == Call("rename", "a", "d/c")}
    assert syncs == {("fsync", ""), ("fsync", "d"), ("fsync", "d/c"), ("fdatasync", "d/c"), ("sync", "")}


@pytest.mark.parametrize(
    "call",
    [
        Call("create", "a"),
        Call("create", "../x"),
        Call("create", "a/b"),
        Call("rmdir", "d"),
        Call("rename", "d", "d/c"),
        Call("link", "d", "e"),
        Call("write", "d", length=1),
        Call("store", "a", length=1),
        Call("fsync", "fd1"),
        Call("setxattr", "a", 'user.x"); print("'),
    ],
)
def test_a_call_that_would_fail_is_left_out(call):
    before = sequence("create a; mkdir d; create d/b").calls
    assert Sequence([*before, call]).calls == before
