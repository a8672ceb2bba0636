"""Each crashed tree is made for real, by running only some of a sequence's lines."""

import pytest
from support.hunting import UNPORTABLE, left_by, sequence

from testbed.hunt import generators, oracle
from testbed.hunt.sequence import SYNCS
from testbed.plan.tables.filesystems import Filesystem
from testbed.store.hunt_schema import Seen

EXT4 = Filesystem(type="ext4").traits


def judged(folder, text, lost=(), more=(), traits=EXT4):
    calls = sequence(text)
    lines = [line for number, line in enumerate(calls.lines) if number not in lost]
    return oracle.judge(calls, len(calls.calls), left_by([*lines, *more], folder / "tree"), traits)


@pytest.mark.parametrize(
    ("text", "lost"),
    [
        ("create a; sync; write a 0 100; fsync .", [2]),
        ("create a; create b; sync; write a 0 100; write b 0 100; fsync b", [3]),
        ("mkdir a; sync; create a/b; fsync .", [2]),
        ("create a; sync; chmod a; fdatasync a", [2]),
        ("create a; create b; sync; rename a c; fsync b", [3]),
        ("create a; sync; write a 0 100; fsync a; write a 0 8192; fsync .", [4]),
        ("create a; sync; create b; fdatasync b", [2]),
        ("mkdir a; create a/a; sync; mkdir c; rename a c/c; fsync c/c/a", [3, 4]),
        ("create a; sync; write a 0 8192; write-dsync a 100 4096; truncate a 0 0; fsync .", [4]),
    ],
)
def test_what_no_sync_covers_may_be_lost(tmp_path, text, lost):
    assert judged(tmp_path, text, lost) is None


@pytest.mark.parametrize(
    ("text", "lost", "symptom"),
    [
        ("create a; sync; write a 0 100; fsync a", [2], "file too short"),
        ("create a; write a 0 100; sync; write a 0 100; fdatasync a", [3], "file with other bytes"),
        ("create a; write a 0 100; sync; truncate a 0 0; fsync a", [3], "file too long"),
        ("create a; write a 0 4096; sync; punch a 0 100; fsync a", [3], "file with other bytes"),
        ("create a; sync; chmod a; fsync a", [2], "mode of a file"),
        ("mkdir a; fsync .", [0], "directory missing after mkdir"),
        ("symlink a; sync; unlink a; fsync .", [2], "symlink back after unlink"),
        ("create a; mkdir b; sync; exchange a b; fsync .", [3], "directory replaced after exchange"),
        ("tmpfile . fd1; link fd1 a; fsync .", [1], "file missing after link"),
        # The name is there, but it is the earlier file's.
        ("create a; sync; unlink a; create a; fsync .", [2, 3], "file replaced after create"),
    ],
)
def test_a_loss_of_what_a_sync_covers_is_forbidden(tmp_path, text, lost, symptom):
    fault = judged(tmp_path, text, lost)
    assert (fault.symptom, fault.is_forbidden) == (symptom, True)


def test_a_new_files_name_after_its_fsync_is_only_known_to_be_promised(tmp_path):
    fault = judged(tmp_path, "sync; create a; fsync a", [1])
    assert (fault.path, fault.is_forbidden) == ("a", False)


def test_so_is_the_new_directory_that_it_is_in(tmp_path):
    fault = judged(tmp_path, "sync; mkdir a; create a/b; fsync a/b", [1, 2])
    assert (fault.path, fault.is_forbidden) == ("a", False)


def test_a_filesystem_that_makes_no_such_promise_is_not_held_to_it(tmp_path):
    assert judged(tmp_path, "sync; create a; fsync a", [1], traits=Filesystem(type="ext2").traits) is None


@pytest.mark.parametrize(
    ("more", "kind"),
    [
        ('write("a", 0, b"?")', "corrupt"),
        ('create("stranger", 0o777)', "phantom"),
        ('os.link("a", "../outside")', "corrupt"),
    ],
)
def test_what_no_call_has_done_is_forbidden_even_with_no_sync(tmp_path, more, kind):
    fault = judged(tmp_path, "create a; sync; write a 0 100; fsync .", more=[more])
    assert (fault.kind, fault.is_forbidden) == (kind, True)


def test_bytes_older_than_a_synchronous_write_are_forbidden(tmp_path):
    text = "create a; sync; write a 0 8192; write-dsync a 0 4096; truncate a 0 0; fsync ."
    assert judged(tmp_path, text, [3, 4]).is_forbidden


def test_a_file_is_not_missed_at_a_name_from_which_it_was_moved(tmp_path):
    text = "mkdir b; sync; rmdir b; create b; rename b c; fsync c"
    assert judged(tmp_path, text, more=['os.mkdir("b", 0o701)']) is None


@pytest.mark.parametrize(("sync", "is_forbidden"), [("", False), ("sync;", True)])
def test_an_exchange_may_lose_only_a_file_that_was_never_safe(tmp_path, sync, is_forbidden):
    fault = judged(tmp_path, f"create b; {sync} create a; exchange a b; fsync b", more=['os.unlink("a")'])
    assert bool(fault and fault.is_forbidden) == is_forbidden


@pytest.mark.parametrize(("removal", "lost"), [("unlink a", [4]), ("create c; rename c a", [4, 5])])
def test_a_file_whose_removal_is_lost_must_have_its_synced_bytes(tmp_path, removal, lost):
    text = f"create a; write a 0 100; create b; sync; {removal}; fsync b"
    assert judged(tmp_path, text, lost) is None
    (emptied := tmp_path / "emptied").mkdir()
    fault = judged(emptied, text, lost, ['os.truncate("a", 0)'])
    assert (fault.symptom, fault.is_forbidden) == ("file too short", True)


def test_a_sync_of_a_file_with_no_name_promises_nothing(tmp_path):
    text = "create a; sync; open a fd1; write a 0 100; unlink a; fsync fd1"
    assert not judged(tmp_path, text, [3, 4]).is_forbidden


def test_an_xattr_that_only_an_earlier_file_had_is_forbidden(tmp_path):
    calls = sequence("create a; setxattr a user.x; sync; unlink a; create a; fsync .")
    seen = left_by([line for line in calls.lines if "xattr" not in line], tmp_path / "tree")
    seen.tree["a"].xattrs = {"user.x": "42"}
    assert oracle.judge(calls, len(calls.calls), seen, EXT4).kind == "phantom"


def test_half_a_rename_is_forbidden(tmp_path):
    assert judged(tmp_path, "create a; sync; rename a b; fsync .", [2], ['os.link("a", "b")']).is_forbidden


def test_a_disk_that_does_not_mount_has_a_symptom_with_no_particulars():
    calls = sequence("create a; fsync a")
    said = "[Errno 17] File exists: '/data'\nBTRFS: error (device vdb) in btrfs_replay_log:{}: errno=-17"
    faults = [oracle.judge(calls, 2, Seen(None, "unmountable", said.format(n)), EXT4) for n in (2106, 7)]
    assert {fault.symptom for fault in faults} == {"unmountable File exists in btrfs_replay_log"}


@pytest.mark.parametrize("number", range(30))
def test_the_model_agrees_with_a_real_filesystem_and_allows_every_later_state(tmp_path, number):
    calls = generators.random_sequence(1, number, UNPORTABLE)
    assert oracle.is_as_the_calls_left_it(calls, left_by(calls.lines, tmp_path / "whole"), EXT4)
    syncs = [at for at, call in enumerate(calls.calls, 1) if call.kind in SYNCS]
    for cut in syncs[1::2]:
        assert oracle.judge(calls, cut, left_by(calls.lines[:cut], tmp_path / str(cut)), EXT4) is None
