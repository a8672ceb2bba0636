"""A test that cannot fail is inconclusive, and one that only resembles it passes."""

import json

import pytest

pytestmark = [pytest.mark.guest, pytest.mark.first_life]

SETUP = "echo '{old}' > a; echo '{old}' > b"
SAVE = "echo '{new}' > next; sync next; mv next a; sync ."
CHECK = "grep -q '}' a"


def run_workload(testbed, size="32MiB", **commands):
    commands = {"setup": SETUP, "run": SAVE, **commands}
    lines = "".join(f"{name} = {json.dumps(line)}\n" for name, line in commands.items())
    return testbed.run(
        f'disk.size = "{size}"\ncrash.schedules = "quiet"\ncrash.checks = 0\ncrash.restart = false\n[workload]\n{lines}'
    )


CAUGHT = {
    "a check of another file": ({"check": "grep -q '}' b"}, "(a) were removed, emptied or scrambled"),
    "a removal that nothing looks at": ({"run": "rm a; sync", "check": "test -s b"}, "(a) were removed"),
    "a write that is cut short": (
        {
            "run": f"{SAVE}; python3 -Sc 'import os; os.writev(1, [bytes(32 << 20)])' > large; rm large",
            "check": CHECK,
        },
        "was cut short for lack of room",
    ),
    "a sync outside": (
        {"run": f"{SAVE}; echo 1 > /tmp/db; sync /tmp/db; rm /tmp/db", "check": CHECK},
        "syncs /tmp/db",
    ),
    "a sync in a folder that is named like a cache": (
        {"run": f"{SAVE}; mkdir ~/.cache; echo 1 > ~/.cache/db; sync ~/.cache/db", "state": "cat a"},
        "syncs /root/.cache/db",
    ),
    "a glob outside": (
        {"run": f"{SAVE}; echo 1 > /opt/1.db", "check": f"cat /opt/*.db; {CHECK}"},
        "check looks for what run wrote to /opt/1.db",
    ),
    "a file outside that is made if it is missing": (
        {"run": f"{SAVE}; echo 1 > ~/count", "state": "test -e ~/count || echo 0 > ~/count; cat a ~/count"},
        "state looks for what run wrote to /root/count",
    ),
}

SERVER = (
    "echo $$ >> /tmp/log; test ! -e /run/app.pid && echo $$ > /run/app.pid; test -e ~/.rc || echo on > ~/.rc"
)
SOUND = {
    "a check that minds only garbage": {"check": f"test ! -s a || {CHECK}"},
    "a check of what is removed": {"run": "rm a; sync", "check": f"test ! -e a || {CHECK}"},
    "a check of the order of two names": {
        "run": "touch c; sync; touch d",
        "check": "test ! -e d || test -e c",
    },
    "a disk that setup fills": {
        "setup": f"{SETUP}; cat /dev/zero > filler; true",
        "run": f"rm filler; sync; {SAVE}",
        "check": CHECK,
    },
    "logs, settings and scratch files outside": {
        "run": f"{SERVER}; sync ~/.rc; echo 1 > /tmp/scratch; {SAVE}",
        "check": f"{SERVER}; grep on ~/.rc && {CHECK}",
    },
}


@pytest.mark.parametrize("name", CAUGHT)
def test_a_test_that_cannot_fail_is_inconclusive(testbed, name):
    commands, reason = CAUGHT[name]
    run = run_workload(testbed, **commands)
    assert run.status == 3, run.stderr
    assert reason in run.cell()["reason"]
    assert "durable" not in {record["class"] for record in run.cell()["records"]}


@pytest.mark.parametrize("name", SOUND)
def test_one_that_can_fail_passes(testbed, name):
    run = run_workload(testbed, **SOUND[name])
    assert run.status == 0, run.cell()["reason"]


def test_try_does_not_answer_for_a_command_that_changes_files_elsewhere(testbed):
    run = testbed("try", "--durable", "echo 1 > /var/cache/db; rm /etc/passwd; mkdir new; sync")
    assert run.status == 3
    assert "/etc/passwd and /var/cache/db" in run.stdout + run.stderr
    assert "is safe" not in run.stdout


def test_try_does_not_mind_temporary_files_and_caches(testbed):
    run = testbed("try", "--durable", "mkdir ~/.cache; touch ~/.cache/a /var/tmp/b /tmp/c; mkdir new; sync")
    assert run.status == 0, run.stdout + run.stderr
