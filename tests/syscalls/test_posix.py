"""The trees of the filesystem `posix`, from real calls on the host."""

import os
from itertools import islice, product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.recording import STEPS, flat, played

from testbed.syscalls import posix_trace
from testbed.syscalls.missing import Comparison
from testbed.syscalls.posix import PosixStates, Reads
from testbed.syscalls.posix_trace import PosixCrashModel
from testbed.trace.format import Trace, TraceWriter


def model_of(made, sector=4096):
    states, scratch = PosixStates(made.model, sector), made.folder.parent
    captured = TraceWriter(scratch / "captured", 4096, 512)
    for _ in range(made.cut):
        captured.flush()
    captured.close()
    posix_trace.write(states, states.calls.record, Trace(scratch / "captured"), scratch / "posix")
    return PosixCrashModel(Trace(scratch / "posix"), states, None)


def at_the_end(steps, paths, sector=4096):
    """What these paths can hold, together, after the last call."""
    with played(steps) as made:
        model = model_of(made, sector)
        choices = model.epochs[-1].choices
        states = (
            model.state(model.last_cut, dict(zip(choices, one, strict=True)))
            for one in product(*choices.values())
        )
        trees = [flat(model.tree(state)) for state in islice(states, 5000)]
        return {tuple(tree[path][-1] if path in tree else None for path in paths) for tree in trees}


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
    assert len(at_the_end([("write", 0, 0, b"x" * 1024)], ["a"], sector)) == count


def test_an_append_can_be_cut_short_at_a_sector():
    trees = at_the_end([("write", 0, 6000, b"x" * 3000)], ["a"])
    assert {len(data) for (data,) in trees} == {6000, 8192, 9000} and all(
        data.startswith(OLD) for (data,) in trees
    )


def drawn(data, model):
    cut = data.draw(st.integers(0, model.last_cut))
    choices = model.epoch_at(cut).within(cut, cut).choices
    return cut, model.state(
        cut, {sector: data.draw(st.sampled_from(list(one))) for sector, one in choices.items()}
    )


@settings(max_examples=50)
@given(STEPS, st.data())
def test_each_tree_in_order_is_there_and_none_breaks_a_promise(steps, data):
    with played(steps) as made:
        model = model_of(made)
        calls = model.states.calls
        for effect in calls.effects:
            assert flat(model.tree(model.kept(effect.call.call.cut))) == flat(calls.after(effect.number))
        assert flat(model.tree(model.kept(model.last_cut))) == flat(calls.final)
        cut, state = drawn(data, model)
        assert not [
            one for one in Comparison(calls, cut, model.tree(state), False).missing if one.was_promised
        ]


@settings(max_examples=50)
@given(STEPS, st.data())
def test_trees_that_agree_in_the_read_set_are_the_same_in_what_was_read(steps, data):
    with played(steps) as made:
        model = model_of(made)
        (_, state), path = drawn(data, model), data.draw(st.sampled_from(["a", "b", "d/a", "d/b"]))
        tree, way = model.tree(state), ["", *path.split("/")[:-1]]
        folders = {tree.find(folder) for folder in way} - {None}
        pages = {(tree.find(path), page) for page in range(9)}
        read_set = model.read_set(state, Reads({*folders, tree.find(path)}, folders, pages))
        other = model.state(0, model.contents(drawn(data, model)[1]) | read_set)
        assert flat(model.tree(other), links=False).get(path) == flat(tree, links=False).get(path)


@pytest.mark.parametrize(
    ("steps", "looked_at"), [([("mkdir", "d/x")], "d"), ([("name", "link", "a", "d/l")], "a")]
)
def test_a_count_of_links_tells_of_names_elsewhere(steps, looked_at):
    with played(steps) as made:
        model = model_of(made)
        state = model.kept(model.last_cut)
        assert model.read_set(state, Reads({model.tree(state).find(looked_at)})) and not model.read_set(
            state, Reads()
        )
