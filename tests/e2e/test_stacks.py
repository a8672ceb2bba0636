"""Layers, overlayfs and a plan's own stack, with the real tools."""

import pytest
from support.cells import session_of
from support.driving import kinds, quiet, ready

from benchmark.brute_force import compare

pytestmark = [pytest.mark.guest, pytest.mark.first_life]

SAVE = """
    [workload]
    setup = "echo old > file"
    run = "echo new | dd of=file conv=notrunc status=none; ${SAVE-sync file}"
    state = "cat file"
    """


def own(attach="mount $DISKS $MOUNT", detach="umount /data", **more):
    commands = {"format": "mkfs.ext4 -q $DISKS", "attach": attach, "detach": detach}
    lines = "".join(f"filesystems.own.{key} = '{value}'\n" for key, value in (commands | more).items())
    return f'matrix.filesystem = "own"\nfilesystems.own.type = "custom"\n{lines}'


def test_a_stack_that_passes_on_no_flush_is_caught(testbed):
    attach = "echo write $CACHE > /sys/block/${DISKS#/dev/}/queue/write_cache; mount $DISKS /data"
    run = testbed.run(quiet(own(attach) + 'matrix.cache = ["back", "through"]\n' + SAVE))
    sound, deaf = run.cells
    assert sound["verdict"] == "pass"
    assert {one["cause"] for one in deaf["violations"]} == {"no-flush"}


def test_a_stack_that_does_not_assemble_is_unmountable_and_shows_why(testbed):
    attach = (
        "dumpe2fs -h $DISKS | grep -q needs_recovery && echo the array is dirty && exit 3; mount $DISKS /data"
    )
    (cell,) = testbed.run(quiet(own(attach) + SAVE)).cells
    assert kinds(cell) == {"unmountable"}
    assert "custom does not assemble (status 3)" in cell["violations"][0]["detail"]
    assert "the array is dirty" in cell["violations"][0]["detail"]


def test_a_filesystem_that_refuses_to_commit_cannot_pass(testbed):
    """A commit begins with a change to the root, which is refused while that is immutable."""
    (cell,) = testbed.run(
        """
        crash.schedules = ["commit"]
        [workload]
        setup = "mkdir d; echo old > d/file; chattr +i ."
        run = "echo new > d/next; mv d/next d/other; sync d/other d"
        check = "[ ! -e d/other ] || grep -q new d/other"
        """
    ).cells
    assert cell["verdict"] == "inconclusive" and "cannot be made to commit" in cell["reason"]


def test_what_setup_wrote_is_the_lower_layer_of_an_overlay(testbed):
    """overlayfs cannot rename a directory of its lower layer, so mv copies it. No sync of the parent covers that."""
    run = testbed.run(
        """
        matrix.filesystem = ["ext4", "in-a-container"]
        filesystems.in-a-container = { type = "ext4", overlay = true }
        crash.schedules = ["quiet", "any-order"]
        [workload]
        setup = "mkdir a; echo kept > a/file"
        run = "mv a b; sync ."
        check = "cat a/file b/file | grep -q kept"
        """
    )
    plain, overlay = run.cells
    assert (plain["verdict"], overlay["verdict"]) == ("pass", "fail")
    assert overlay["violations"][0]["source"]


@pytest.mark.long
def test_the_ready_plan_of_stacks(testbed):
    testbed.restarts = True
    run = testbed.run(ready("stacks"), jobs=2)
    assert run.status == 0, run.stderr
    for cell in run.cells:
        causes = {(one["cause"], one["source"]) for one in cell["violations"]}
        if cell["params"]["save"] == "unsynced":
            assert any(
                cause.endswith(("not-synced", "before-sync")) and "line" in line
                for cause, line in causes
                if line
            )
        elif cell["verdict"] == "fail":
            assert causes == {("stack", None)}


@pytest.mark.long
@pytest.mark.parametrize("filesystem", ["nilfs2", "zfs", "overlay", "own"])
def test_a_commit_can_come_between_a_truncation_and_its_write(testbed, filesystem):
    """In a subdirectory, so that nothing but the testbed's own commit can bring the empty file to the disk."""
    (cell,) = testbed.run(
        f"""
        matrix.filesystem = "{filesystem}"
        filesystems.overlay = {{ type = "ext4", overlay = true }}
        filesystems.own.type = "custom"
        filesystems.own.format = "mkfs.btrfs -q $DISKS"
        filesystems.own.attach = "mount $DISKS $MOUNT"
        filesystems.own.detach = "umount $MOUNT"
        crash = {{ schedules = "commit", checks = 0 }}
        [workload]
        setup = "mkdir d; echo old > d/file"
        run = "echo new > d/file; sync d/file"
        check = "[ -s d/file ]"
        """
    ).cells
    assert cell["verdict"] == "fail"


@pytest.mark.long
def test_a_filesystem_that_a_process_serves(testbed):
    plan = (
        own("fuse2fs $DISKS $MOUNT", format="mkfs.ext2 -q $DISKS") + 'guest.packages = ["fuse2fs", "fuse3"]\n'
    )
    # fuse2fs heeds an fsync only if the file is open for writing.
    run = testbed.run(quiet(plan + 'matrix.save = ["", "dd count=0 of=file conv=notrunc,fsync"]\n' + SAVE))
    assert [cell["verdict"] for cell in run.cells] == ["fail", "pass"]


# Two overwrites that may be lost in any mixture, and an append that goes through the journal.
_UNORDERED = {
    "setup": "echo old > a; mkdir -p wal; echo old > wal/b; : > wal/log",
    "run": """mark begin a new; mark begin b new; mark begin log new
        for file in a wal/b; do echo new | dd of=$file oflag=nocache conv=notrunc status=none; done
        echo new >> wal/log; sync wal/log; mark ack log new; mark ack a new; mark ack b new""",
    "recover": "echo a $(cat a); echo b $(cat wal/b); [ ! -s wal/log ] || echo log $(cat wal/log)",
}
# A RAID's second copy squares the number of states, and an overlay's copy-up adds blocks. So this changes less.
_FEWER = {
    "setup": "echo old > a",
    "run": """touch a; sync a; mark point ready; mark begin a new; mark begin mode 600
        echo new | dd of=a conv=notrunc status=none; chmod 600 a; sync a; mark ack mode 600; mark ack a new""",
    "recover": "echo a $(cat a); stat -c 'mode %a' a",
}


@pytest.mark.long
@pytest.mark.parametrize("layer", ["two disks", "raid1", "raid5", "degraded", "lvm-thin", "luks", "overlay"])
def test_inference_and_brute_force_agree_on_every_state(tmp_path, layer):
    stack = {
        "two disks": {},
        "overlay": {"overlay": True},
        "degraded": {"layers": ["raid5"], "degraded": True},
    }.get(layer, {"layers": [layer]})
    tables = {
        "workload": _FEWER if stack else _UNORDERED,
        "crash": {"checks": 9999} | ({"after": "ready"} if layer in ("raid1", "raid5", "degraded") else {}),
        "matrix": {"filesystem": "own"},
        "filesystems": {"own": {"type": "ext4", **stack}},
        "disks": {"wal": {"path": "/data/wal"}} if layer == "two disks" else {},
    }
    with session_of(tmp_path, tables) as session:
        found = compare(session)
    print(f"{found.disks} disks, {found.inferring_checks} checks")
    assert not found.disagreements
    assert found.inferring_checks < found.disks, "nothing was inferred, so nothing was compared"
