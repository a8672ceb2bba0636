"""The model, narrowed to one filesystem's orders. tests/e2e/test_any_order.py holds these against real kernels."""

import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.models import ORDERS, at_the_end, contents, drawn, model_of
from support.recording import STEPS, played

from testbed.search.explorer import Explorer

OLD, PAGE = b"old" * 2000, b"x" * 4096
NEW = [("open", 1, "new"), ("write", 1, 0, b"data")]
REPLACE = [*NEW, ("name", "rename", "new", "a")]
APPEND = [("write", 0, 6000, b"more")]
TWO_PAGES = [("write", 0, 0, b"x" * 6000)]


@pytest.mark.parametrize(
    ("filesystem", "steps", "paths", "trees"),
    [
        ("ext4", NEW, ["new"], {(None,), (b"",), (b"data",)}),
        ("ext4", [*NEW, ("sync", 1)], ["new"], {(b"data",)}),
        ("ext4", REPLACE, ["a"], {(OLD,), (b"data",)}),
        ("xfs", REPLACE, ["a"], {(OLD,), (b"",), (b"data",)}),
        ("ext4", APPEND, ["a"], {(OLD,), (OLD + bytes(4),), (OLD + b"more",)}),
        ("xfs", APPEND, ["a"], {(OLD,), (OLD + b"more",)}),
        ("ext4", [NEW[0], ("write", 1, 0, PAGE * 3)], ["new"], {(None,), *((PAGE * n,) for n in range(4))}),
        ("btrfs", TWO_PAGES, ["a"], {(OLD,), (b"x" * 6000,)}),
        ("ext4:data=journal", TWO_PAGES, ["a"], {(OLD,), (PAGE + OLD[4096:],), (b"x" * 6000,)}),
        ("ext4", [("name", "unlink", "a"), NEW[0]], ["a", "new"], {(OLD, None), (None, None), (None, b"")}),
        # New data cannot go into the blocks of a file whose truncation is lost.
        ("xfs", [("open", 1, "a", os.O_TRUNC), ("write", 1, 0, b"new")], ["a"], {(OLD,), (b"",), (b"new",)}),
        (
            "btrfs",
            [("name", "unlink", "d/b"), *APPEND, ("sync", 0)],
            ["d/b", "a"],
            {(b"b", OLD + b"more"), (None, OLD + b"more")},
        ),
        (
            "btrfs",
            [("mkdir", "e"), ("open", 1, "e/a"), ("write", 1, 0, b"x"), ("sync", 1)],
            ["e/a"],
            {(b"x",)},
        ),
        # A sync commits what came before the change that it covers, and not what came after it.
        ("xfs", [("name", "unlink", "d/b"), *APPEND, ("sync", 0)], ["d/b"], {(None,)}),
        ("xfs", [*APPEND, ("name", "unlink", "d/b"), ("sync", 0)], ["d/b"], {(None,), (b"b",)}),
    ],
)
def test_the_trees_that_the_orders_allow(filesystem, steps, paths, trees):
    assert at_the_end(steps, paths, ORDERS[filesystem]) == trees


@settings(max_examples=100)
@given(STEPS, st.sampled_from([None, *ORDERS.values()]))
def test_every_basic_state_is_legal(steps, orders):
    with played(steps) as made:
        model = model_of(made, orders)
        for first in (0, model.last_cut // 2, model.last_cut):
            for one in Explorer(model, [(first, model.last_cut)], 0).basic():
                assert one.cut >= first and model.is_legal(one.make(), one.cut)


@settings(max_examples=50)
@given(STEPS, st.sampled_from(list(ORDERS.values())), st.data())
def test_an_answer_is_what_the_built_tree_holds(steps, orders, data):
    with played(steps) as made:
        model = model_of(made, orders)
        crashed = model.crashed(drawn(data, model)[1])
        tree = crashed.tree()
        for node in tree.paths():
            assert crashed.size(node) == tree.nodes[node].content.size
            for part in model.states.sectors_of.get(node, ()):
                assert crashed.answer(("sector", part)) == tree.nodes[node].content.read(
                    part.number * 4096, 4096
                )


def basic_contents(steps, paths, orders):
    with played(steps) as made:
        model = model_of(made, orders)
        states = [one.make() for one in Explorer(model, [(0, model.last_cut)], 0).basic()]
        return contents(model, states, paths), len(states)


@pytest.mark.parametrize("orders", [None, ORDERS["ext4"], ORDERS["xfs"]])
def test_a_large_write_has_no_more_basic_states_than_a_small_one(orders):
    small, large = (basic_contents([NEW[0], ("write", 1, 0, PAGE * n)], ["new"], orders) for n in (8, 256))
    assert small[1] == large[1] and {(PAGE,), (PAGE * 255,)} <= large[0]


@pytest.mark.parametrize("orders", [None, ORDERS["ext4"]])
def test_the_basic_states_have_a_lost_name_beside_a_torn_write(orders):
    steps = [("name", "unlink", "d/b"), ("mkdir", "e"), *TWO_PAGES]
    assert any(
        b is None and e is None and a not in (OLD, b"x" * 6000)
        for a, b, e in basic_contents(steps, ["a", "d/b", "e"], orders)[0]
    )


def test_a_new_call_site_comes_before_the_repeats_of_an_old_one():
    with played([*(("mkdir", f"d/{n}") for n in range(50)), *APPEND]) as made:
        model = model_of(made, ORDERS["ext4"])
        basic = Explorer(model, [(0, model.last_cut)], 0).basic()
    assert len(basic) > 200 and all(one.site[0] == "mkdir" for one in basic[25:])
    assert len({one.kind for one in basic[:8]}) == 8
