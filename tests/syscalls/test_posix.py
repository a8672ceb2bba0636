"""The trees of the filesystem `posix`, and the rules that every model keeps, from real calls on the host."""

import os
import tracemalloc
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.models import ORDERS, at_the_end, drawn, model_of
from support.recording import STEPS, flat, played

from testbed.search.explorer import Explorer
from testbed.syscalls.crashed import Reads
from testbed.syscalls.missing import Comparison
from testbed.syscalls.tree import ROOT

OLD, B = b"old" * 2000, b"b"
NEW = [("open", 1, "new"), ("write", 1, 0, b"data")]
REPLACE = ("name", "rename", "new", "a")


@pytest.mark.parametrize(
    ("steps", "paths", "trees"),
    [
        (NEW, ["new"], {(None,), (b"",), (bytes(4),), (b"data",)}),
        ([*NEW, ("sync", 1)], ["new"], {(None,), (b"data",)}),
        ([*NEW, ("sync", ".")], ["new"], {(b"",), (bytes(4),), (b"data",)}),
        ([*NEW, ("sync", 1), ("sync", ".")], ["new"], {(b"data",)}),
        # A rename is atomic, and carries no data.
        ([*NEW, ("sync", 1), REPLACE], ["new", "a"], {(None, OLD), (b"data", OLD), (None, b"data")}),
        ([*NEW, REPLACE, ("sync", ".")], ["a"], {(b"",), (bytes(4),), (b"data",)}),
        ([("name", "rename", "d/b", "b"), ("sync", "d")], ["d/b", "b"], {(None, B)}),
        (
            [("name", "rename", "a", "b"), ("open", 1, "a")],
            ["a", "b"],
            {(OLD, None), (None, OLD), (b"", OLD)},
        ),
        # Two names in one directory keep no order.
        ([("name", "unlink", "a"), ("open", 1, "b")], ["a", "b"], set(product([OLD, None], [None, b""]))),
        # A write with O_DSYNC covers its sectors, whichever write filled them, and a size that holds them.
        (
            [*NEW[:1], ("sync", "."), ("write", 1, 0, b"x" * 8192), ("write", 1, 0, b"x", True)],
            ["new"],
            {(b"x" * 4096,), (b"x" * 4096 + bytes(4096),), (b"x" * 8192,)},
        ),
        ([("open", 1, "a", os.O_TRUNC)], ["a"], {(OLD,), (b"",)}),
        ([("truncate", 0, 0), ("truncate", 0, 2), ("sync", 0)], ["a"], {(bytes(2),)}),
        (
            [("open", 1, "d/b"), ("write", 1, 0, b"1"), ("write", 1, 0, b"2")],
            ["d/b"],
            {(B,), (b"1",), (b"2",)},
        ),
        ([("open", 1, "d/b"), ("write", 1, 0, b"1"), ("write", 1, 0, b"2", True)], ["d/b"], {(b"2",)}),
    ],
)
def test_the_trees_that_the_rules_allow(steps, paths, trees):
    assert at_the_end(steps, paths) == trees


@pytest.mark.parametrize(("sector", "count"), [(4096, 2), (512, 4)])
def test_an_overwrite_tears_at_sectors_and_not_within_one(sector, count):
    assert len(at_the_end([("write", 0, 0, b"x" * 1024)], ["a"], sector=sector)) == count


def test_an_append_can_be_cut_short_at_a_sector():
    trees = at_the_end([("write", 0, 6000, b"x" * 3000)], ["a"])
    assert {len(data) for (data,) in trees} == {6000, 8192, 9000} and all(
        data.startswith(OLD) for (data,) in trees
    )


@settings(max_examples=100)
@given(STEPS, st.sampled_from([None, *ORDERS.values()]), st.data())
def test_each_tree_in_order_is_there_and_none_breaks_a_promise(steps, orders, data):
    with played(steps) as made:
        model = model_of(made, orders)
        calls = model.states.calls
        for effect in calls.effects:
            assert flat(model.tree(model.kept(effect.call.call.cut))) == flat(calls.after(effect.number))
        assert flat(model.tree(model.kept(model.last_cut))) == flat(calls.final)
        cut, state = drawn(data, model)
        assert not [
            one for one in Comparison(calls, cut, model.tree(state), False).missing if one.was_promised
        ]


@settings(max_examples=100)
@given(STEPS, st.sampled_from([None, *ORDERS.values()]), st.data())
def test_trees_that_agree_in_the_read_set_are_the_same_in_what_was_read(steps, orders, data):
    with played(steps) as made:
        model = model_of(made, orders)
        (_, state), path = drawn(data, model), data.draw(st.sampled_from(["a", "b", "d/a", "d/b"]))
        tree, names = model.tree(state), path.split("/")
        way = [tree.find("/".join(names[:count])) for count in range(len(names) + 1)]
        entries = {(folder, name) for folder, name in zip(way, names, strict=False) if folder is not None}
        reads = Reads(frozenset(entries), nodes=frozenset(way) - {None})
        read_set = model.read_set(state, model.crashed(state).questions(reads))
        other = model.state(0, model.contents(drawn(data, model)[1]) | read_set)
        assert flat(model.tree(other), links=False).get(path) == flat(tree, links=False).get(path)


@pytest.mark.parametrize(
    ("steps", "looked_at", "depends"),
    [
        ([("name", "link", "a", "d/l")], "a", True),  # by its count of links
        ([("mkdir", "d/e/x")], "d/e", True),  # rmdir tells whether it is empty
        ([("mkdir", "d/x")], "d", False),
    ],
)
def test_what_a_look_at_one_node_tells_of_other_names(steps, looked_at, depends):
    with played(steps) as made:
        model = model_of(made)
        state = model.kept(model.last_cut)
        reads = Reads(nodes=frozenset([ROOT, model.tree(state).find(looked_at)]))
        assert bool(model.read_set(state, model.crashed(state).questions(reads))) == depends


@pytest.mark.parametrize("orders", [None, ORDERS["ext4"]])
def test_a_log_that_is_never_synced_takes_memory_in_proportion_to_its_lines(orders):
    def peak(lines):
        steps = [("open", 1, "log")]
        for line in range(lines):
            steps += [("write", 1, line, b"x"), ("write", 0, 0, b"%d" % line), ("sync", 0, "fdatasync")]
        with played(steps) as made:
            tracemalloc.start()
            try:
                model = model_of(made, orders)
                return tracemalloc.get_traced_memory()[0], len(
                    Explorer(model, [(0, model.last_cut)], 0).basic()
                )
            finally:
                tracemalloc.stop()

    few, many = peak(150), peak(600)
    assert many[0] < 5 * few[0] and many[1] < 5 * few[1]
