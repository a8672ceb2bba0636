"""A bad sector and bit rot: which damage is a failure, and which cannot be judged."""

import re

import pytest
import tomli_w
from support.driving import kinds

pytestmark = pytest.mark.guest
long = pytest.mark.long


@pytest.mark.parametrize("filesystem", ["ext4", pytest.param("vfat", marks=long)])
def test_damage_to_the_last_write_alone_is_reported_and_is_no_failure(testbed, filesystem):
    """`index` is older. Without it, recovery drops the same record. On vfat only the sectors tell the two apart."""
    run = testbed.run(f"""
        matrix = {{ needs_index = [false, true], filesystem = "{filesystem}" }}
        crash = {{ faults = "bit-rot", checks = 0 }}
        [workload]
        setup = "echo 1 > index"
        run = "mark begin k v; echo k v > record; mark ack k v"
        recover = '''
        ! $NEEDS_INDEX || [ "$(od -c index)" = "$(echo 1 | od -c)" ] || exit 0
        grep -ax 'k v' record; true'''
    """)
    alone, with_the_index = run.cells
    assert alone["verdict"] == "pass" and "cannot be told from a torn write" in " ".join(alone["notes"])
    assert kinds(with_the_index) == {"lost"}
    files = {file["path"]: file["outcomes"] for file in with_the_index["sweep"]["files"]}
    assert (list(files["index"]), list(files["record"])) == (["silently lost"], ["like a torn write"])
    assert re.search(r"index +0 +0 +0 +[1-9]", run.stderr)
    for form, sign in [("md", "silently lost"), ("csv", '"file"'), ("junit", "silently lost")]:
        assert sign in testbed("report", run.folder, "--format", form).stdout
    assert "silently lost" in (run.folder / "report.html").read_text()


@pytest.mark.parametrize(
    ("run", "verdict"),
    [
        ("echo 1 >> db; sync db; cksum < db > sum; sync sum .", "fail"),
        pytest.param("echo 1 > new; cksum < new > sum; sync new sum; mv new db; sync .", "fail", marks=long),
        pytest.param("echo 1 >> db; cksum < db > sum; sync db sum .; echo done > note", "pass", marks=long),
    ],
)
def test_a_write_that_recovery_can_know_to_be_whole_is_not_taken_for_a_torn_one(testbed, run, verdict):
    workload = {"run": run, "state": 'exec 2> /dev/null; [ "$(cksum < db)" != "$(cat sum)" ] || cat db; true'}
    plan = {"workload": workload, "crash": {"faults": "bit-rot", "checks": 0}}
    assert testbed.run(tomli_w.dumps(plan)).cell()["verdict"] == verdict


@pytest.mark.parametrize(
    ("filesystem", "setup", "state", "reason"),
    [
        ("ext4", "echo rows > f", "cat f; ! ls done", "a refusal would mean nothing"),
        ("f2fs", "printf f > f", "cat f; ls", "`f` could not be found on the disk"),
        pytest.param(
            "btrfs:compress=zstd", "seq 5000 > f", "cat f; ls", "`f` could not be found", marks=long
        ),
    ],
)
def test_damage_that_cannot_be_made_or_judged_is_no_pass(testbed, filesystem, setup, state, reason):
    """On f2fs the file lies in its inode, where its one byte is also its name."""
    workload = {"setup": setup, "run": "mkdir done; sync .", "state": state}
    plan = {"workload": workload, "matrix": {"filesystem": filesystem}, "crash": {"faults": "bit-rot"}}
    done = testbed.run(tomli_w.dumps(plan))
    assert done.status == 3 and reason in done.cells[0]["reason"]
