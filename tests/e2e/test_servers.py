"""Daemons, threads, and programs that can only print their acks."""

import shutil

import pytest
from support.driving import WORKLOADS, classes, kinds

pytestmark = pytest.mark.guest


def test_one_forgetful_thread_of_a_daemon_is_caught(testbed):
    """The daemon syncs everything on SIGTERM, which must come too late to count."""
    shutil.copy(WORKLOADS / "server.py", testbed.folder)
    run = testbed.run("""
        crash.schedules = "quiet"
        [guest]
        files = ["server.py"]

        [workload]
        setup = "echo old | tee a b c"
        run = "mkfifo /tmp/done; setsid python3 -S /files/server.py & read -r line < /tmp/done"
        recover = "for name in a b c; do read -r value < $name; echo $name $value; done"

        [matrix]
        forgetful = ["b", "none"]
    """)
    forgetful, careful = run.cells
    new = {r["key"]: r["class"] for r in forgetful["records"] if r["value"] == "new"}
    assert (kinds(forgetful), new) == ({"lost"}, {"a": "durable", "b": "unsynced", "c": "durable"})
    assert (careful["verdict"], classes(careful)) == ("pass", {"durable"})


PRINTING = '''
    [workload]
    setup = "head -c 4096 /dev/zero | tee a b"
    run = """
    [ -t 1 ] || exit 9
    for key in $KEYS; do
        echo 1 1<> $key
        $SYNC $key
        printf '\\\\033[32msaved\\\\033[0m %s=1\\\\n' $key
    done
    """
    recover = "for key in a b; do if read -r value < $key; then echo $key $value; fi; done"
    ack_pattern = '^saved (?P<key>\\w+)=(?P<value>\\w+)$'
'''


def test_printed_lines_are_acks(testbed):
    run = testbed.run(PRINTING + '[matrix]\nkeys = "a b"\nsync = ["sync -d", "true"]')
    synced, unsynced = run.cells
    assert (synced["verdict"], classes(synced)) == ("pass", {"durable"})
    assert (kinds(unsynced), classes(unsynced)) == ({"lost"}, {"unsynced"})
    assert [(r["key"], r["value"], r["begin"]) for r in synced["records"]] == [
        ("a", "1", None),
        ("b", "1", None),
    ]


def test_a_repeated_key_is_inconclusive_and_a_live_crash_notes_the_missing_begins(testbed):
    run = testbed.run(
        PRINTING + '[matrix]\nkeys = ["a a", "a b"]\nsync = "true"\n[crash]\nmethod = "kill"\ntrials = 2'
    )
    repeated, distinct = run.cells
    assert repeated["verdict"] == "inconclusive"
    assert "matched the key 'a' more than once" in repeated["reason"]
    assert (distinct["verdict"], classes(distinct)) == ("pass", {"unproven"})
    assert "The workload marks no begins, so unknown keys and values were not checked." in distinct["notes"]
