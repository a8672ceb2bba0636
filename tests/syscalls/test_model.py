"""The model of calls, against a real filesystem. tests/e2e/test_call_model.py does the same under the supervisor."""

import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.calls import call, record_of, returned, sync
from support.recording import STEPS, files_in, flat, played

from benchmark.real_trees import read_tree
from testbed.syscalls.content import Content
from testbed.syscalls.effects import Naming
from testbed.syscalls.missing import Comparison
from testbed.syscalls.model import CallModel
from testbed.syscalls.patch import UnknownData, patch
from testbed.syscalls.tree import ROOT, Node, Tree


def built(made, tree):
    """The tree, really made from a copy of the base, and read again."""
    files = files_in(made.folder.with_name("base"))
    assert files.change(patch(made.model.base, tree)) is None
    return read_tree(files)


@settings(max_examples=60)
@given(STEPS)
def test_the_models_tree_is_the_real_one(steps):
    with played(steps) as made:
        model, real = made.model, read_tree(files_in(made.folder))
        assert model.blind is None and flat(model.final) == flat(real)
        assert Comparison(model, made.cut, real).missing == []
        assert flat(built(made, model.final)) == flat(real)


@settings(max_examples=60)
@given(STEPS, st.data())
def test_a_crash_that_keeps_what_was_synced_breaks_no_promise_and_can_be_put_back(steps, data):
    with played(steps) as made:
        model = made.model
        synced = (effect.number + 1 for effect in model.effects if effect.covered_by(made.cut))
        kept = data.draw(st.integers(max(synced, default=0), len(model.effects)))
        comparison = Comparison(model, made.cut, built(made, model.after(kept)), keeps_inodes=False)
        whole = comparison.with_(comparison.missing)
        files = files_in(made.folder.with_name("base"))
        files.change(patch(comparison.crashed, whole))
        assert flat(read_tree(files), links=False) == flat(model.final, links=False)
        exact = Comparison(model, made.cut, model.after(kept))
        assert not [one for one in exact.missing if one.was_promised]


NEW = [("open", 1, "new"), ("write", 1, 0, b"data")]


def unsynced(steps):
    with played(steps) as made:
        effects = [effect for effect in made.model.effects if not effect.covered_by(made.cut)]
        return [f"{e.verb if isinstance(e, Naming) else type(e).__name__.lower()} {e.path}" for e in effects]


@pytest.mark.parametrize(
    ("steps", "left"),
    [
        (NEW, ["create new", "write new"]),
        ([*NEW, ("sync", 1)], ["create new"]),
        ([*NEW, ("sync", ".")], ["write new"]),
        ([*NEW, ("sync", 1, "fsync", True)], ["create new", "write new"]),
        ([*NEW, ("sync", 1, "sync_file_range")], ["create new", "write new"]),
        ([*NEW, ("sync", ".", "syncfs")], []),
        ([*NEW, ("write", 1, 9000, b"O_DSYNC", True)], ["create new", "write new"]),
        ([("write", 0, 0, b"O_DSYNC", True)], []),
        ([("open", 1, "a", os.O_TRUNC)], ["resize a"]),
        ([("chmod", 0, 0o600), ("truncate", 0, 1), ("sync", 0, "fdatasync")], ["attributes a"]),
        ([("chmod", 0, 0o600), ("sync", 0)], []),
        ([("write", 0, 0, b"x"), ("name", "link", "a", "d/a"), ("sync", "d/a")], ["link d/a"]),
        (
            [*NEW, ("name", "rename", "new", "b"), ("open", 0, "new"), ("sync", 0), ("sync", ".")],
            ["write new"],
        ),
        ([("name", "rename", "d", "e"), ("name", "unlink", "e/b"), ("sync", "e")], ["rename e"]),
    ],
)
def test_what_is_left_unsynced(steps, left):
    assert unsynced(steps) == left


def with_a_log(*events):
    base = Tree({ROOT: Node(0o40755, entries={"log": 1}), 1: Node(0o100644)})
    return CallModel(base, record_of(*events))


def test_a_sync_covers_only_what_had_returned_when_it_began():
    first, second = with_a_log(
        *(call(1, offset=0), returned(1, 1), sync(2), call(3, offset=1), returned(3, 1)),
        *(sync(4), returned(4, cut=5), returned(2, cut=9)),
    ).effects
    assert first.covered_by(6).call.id == second.covered_by(6).call.id == 4 and not first.covered_by(5)
    (late,) = with_a_log(call(1, offset=0), sync(2), returned(1, 1), returned(2)).effects
    assert not late.covered_by(99)


@pytest.mark.parametrize(
    "unseen",
    [
        call(1, "io_uring_setup", "unseen"),
        call(1, "ioctl", arguments=[3, 0x4004F501, 0, 0, 0, 0]),
        call(1, offset=0, path="/mnt/elsewhere"),
    ],
)
def test_the_model_says_where_it_cannot_follow(unseen):
    assert with_a_log(unseen, returned(1, 1)).blind.call.id == 1


def test_data_that_the_record_lacks_is_never_made_up():
    model = with_a_log(call(1, offset=0), returned(1, 5))
    with pytest.raises(UnknownData):
        patch(model.base, model.final)


def missing_from(steps, damage):
    with played(steps) as made:
        damage(made.folder)
        comparison = Comparison(made.model, made.cut, read_tree(files_in(made.folder)))
        return comparison, [
            (one.path, one.was_promised, one.promise and one.promise.call.name) for one in comparison.missing
        ]


@pytest.mark.parametrize(
    ("steps", "damage", "missing"),
    [
        (NEW, lambda folder: os.truncate(folder / "new", 0), [("new", False, None)]),
        (
            [*NEW, ("sync", 1, "fdatasync")],
            lambda folder: os.truncate(folder / "new", 0),
            [("new", True, "fdatasync")],
        ),
        ([*NEW, ("sync", 1)], lambda folder: os.unlink(folder / "new"), [("new", False, None)]),
        (
            [*NEW, ("sync", 1), ("sync", ".")],
            lambda folder: os.unlink(folder / "new"),
            [("new", True, "fsync")],
        ),
        (
            [("write", 0, 6000, b"more")],
            lambda folder: os.truncate(folder / "a", 9),
            [("a", True, None), ("a", False, None)],
        ),
        # A rename is atomic, so the old file or the new one must be there.
        ([("name", "rename", "d/b", "a")], lambda folder: os.unlink(folder / "a"), [("a", True, None)]),
    ],
)
def test_what_was_promised_is_told_from_what_was_not(steps, damage, missing):
    assert missing_from(steps, damage)[1] == missing


@pytest.mark.parametrize(("left", "possible"), [(b"\0\0\0\0", True), (b"da", True), (b"junk", False)])
def test_an_append_may_be_cut_short_or_zeroed_but_not_replaced(left, possible):
    comparison, _ = missing_from(NEW, lambda folder: (folder / "new").write_bytes(left))
    assert comparison.is_possible(comparison.missing[0]) == possible


@given(
    st.lists(
        st.tuples(st.sampled_from(["write", "zero", "resize"]), st.integers(0, 9000), st.integers(1, 9000))
    )
)
def test_content_is_like_a_bytearray(steps):
    content, plain = Content(), bytearray()
    for number, (verb, offset, length) in enumerate(steps):
        data = bytes([number % 255 + 1 if verb == "write" else 0]) * length
        plain += bytes(max(0, offset - len(plain)))
        if verb == "resize":
            content.resize(offset)
            del plain[offset:]
        else:
            if verb == "write":
                content.write(offset, length, data)
            else:
                content.zero(offset, length)
            plain[offset : offset + length] = data
    assert (content.size, content.read(0, len(plain) + 9)) == (len(plain), plain + bytes(9))


def test_a_directory_that_was_replaced_is_known_by_what_it_holds():
    """Its inode number may be the new one's too."""
    anew = [("name", "rmdir", "d/e"), ("name", "unlink", "d/b"), ("name", "rmdir", "d"), ("mkdir", "d")]
    with played([*anew, ("open", 1, "d/b"), ("write", 1, 0, b"new"), ("sync", 1)]) as made:
        comparison = Comparison(made.model, made.cut, made.base, keeps_inodes=False)
    assert {one.was_promised for one in comparison.missing} == {False}


def test_a_file_that_is_written_before_it_has_a_name_is_known_by_that_name():
    made = {"inode": 12, "mode": 0o100644, "size": 0, "path": None}
    named = {"inode": 0, "mode": 0, "size": 0, "path": "/data/saved"}
    events = [
        *(call(1, "openat", "metadata", flags=os.O_TMPFILE), returned(1, 3, file=made)),
        *(call(2, "ftruncate", path=None, arguments=[3, 9, 0, 0, 0, 0]), returned(2)),
        *(call(3, "linkat", "metadata", files=[made, named]), returned(3)),
    ]
    for count, paths in ((4, ["a file with no name"]), (6, ["saved", "saved"])):
        model = CallModel(Tree({ROOT: Node(0o40755, 2)}), record_of(*events[:count]))
        assert [effect.path for effect in model.effects] == paths
