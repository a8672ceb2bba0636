import json
import os
import pty
import select
import shutil
import subprocess
import sys

import pytest

PLAN = """
    crash.schedules = "quiet"
    crash.restart = false
    guest.files = ["recover.sh"]
    crash.checks = 0
    matrix.filesystem = ["ext4:nobarrier"]
    [workload]
    setup = "printf before-it | dd of=page conv=sync bs=4096"
    run = "printf after-it- | dd of=page conv=notrunc,fdatasync; mark ack page after-it-"
    recover = "sh /files/recover.sh"
"""


def converse(testbed, words, exchanges):
    """Run the command on a terminal: wait for each text, and type its reply. Returns the exit status."""
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "testbed", *map(str, words)]
    with subprocess.Popen(
        command, env=testbed.environment, stdin=theirs, stdout=theirs, stderr=theirs
    ) as process:
        os.close(theirs)
        try:
            for awaited, reply in exchanges:
                seen = b""
                while awaited not in seen:
                    assert select.select([ours], [], [], 600)[0], seen
                    seen += os.read(ours, 4096)
                os.write(ours, reply)
            return process.wait(600)
        finally:
            process.kill()
            os.close(ours)


@pytest.mark.guest
def test_a_copied_run_shows_its_failure_with_the_plan_gone(testbed):
    testbed.write("project/recover.sh", "echo page $(head -c 9 page)")
    run = testbed.run(testbed.write("project/plan.toml", PLAN))
    (lost,) = [violation for violation in run.cells[0]["violations"] if violation["kind"] == "lost"]
    copy, image = testbed.folder / "else where", testbed.folder / "crashed.img"
    shutil.copytree(run.folder, copy)
    shutil.rmtree(run.folder)
    shutil.rmtree(testbed.folder / "project")
    before = {path: path.read_bytes() for path in copy.rglob("*") if path.is_file()}

    with testbed.write("script", 'sh -c "$RECOVER" | tr a-z A-Z').open() as script:
        again = testbed("inspect", copy, lost["id"], "--shell", "--save-disk", image, stdin=script)
    assert again.status == 1
    assert (
        "still violates: 'page' was acknowledged as 'after-it-', but holds the older 'before-it'"
        in again.stdout
    )
    assert "data of `page`" in again.stdout and "fdatasync(page)" in again.stdout
    assert "PAGE BEFORE-IT" in again.stdout
    with image.open("rb") as disk:
        assert os.pread(disk.fileno(), 2, 1080) == b"\x53\xef"  # ext4's magic
        assert os.pread(disk.fileno(), 9, lost["dropped"][0]["offset"]) == b"before-it"
    assert image.stat().st_size == 1 << 30 > image.stat().st_blocks * 512
    assert before == {path: path.read_bytes() for path in copy.rglob("*") if path.is_file()}

    for words, message in [
        ([lost["id"], "--save-disk", image], "File exists"),
        (["v99"], "no violation 'v99'"),
    ]:
        refused = testbed("inspect", copy, *words)
        assert refused.status == 2 and message in refused.stderr

    def edit(**state):
        result = run.json
        next(v for v in result["cells"][0]["violations"] if v["id"] == lost["id"])["state"].update(state)
        (copy / "result.json").write_text(json.dumps(result))

    edit(changes={"5": 1})
    assert "no power cut in the trace leaves" in testbed("inspect", copy, lost["id"]).stderr

    # The control: with the write kept, nothing is lost. Ctrl-C must reach the guest, and not end the session.
    edit(changes={})
    exchanges = [
        (b"crashed:/data# ", b"head -c 9 page; sh -c 'echo $((6*7)); exec sleep 9999'\n"),
        (b"after-it-42", b"\x03"),
        (b"crashed:/data# ", b"exit\n"),
    ]
    assert converse(testbed, ["inspect", copy, lost["id"], "--shell"], exchanges) == 0


def test_a_folder_that_is_no_run_is_refused(testbed):
    run = testbed("inspect", testbed.folder, "v1")
    assert run.status == 2 and "Give the folder of a finished run" in run.stderr


@pytest.mark.guest
def test_with_repair_the_shell_shows_the_tree_that_was_judged(testbed):
    """e2fsck makes a new lost+found, so only a repaired disk has one."""
    run = testbed.run(
        """
        crash.schedules = "quiet"
        crash.restart = false
        crash.checks = 0
        filesystems.repaired = { type = "ext2", repair = true }
        matrix.filesystem = "repaired"
        [workload]
        setup = "rmdir lost+found; : > old"
        run = "mark begin new; : > new; mark ack new"
        recover = "ls"
        """
    )
    (lost,) = [violation for violation in run.cells[0]["violations"] if violation["kind"] == "lost"]
    with testbed.write("script", "echo the shell sees $(ls).").open() as script:
        shown = testbed("inspect", run.folder, lost["id"], "--shell", stdin=script).stdout
    assert "recover prints:\n  lost+found \n  old \n" in shown
    assert "the shell sees lost+found old." in shown
