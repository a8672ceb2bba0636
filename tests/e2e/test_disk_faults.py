"""A request that fails, a disk that ignores flushes, and a second crash: each with both of its controls."""

import shutil

import pytest
from support.driving import WORKLOADS, classes, kinds

pytestmark = pytest.mark.guest

APPENDER = """
    [guest]
    files = ["appender.py"]

    [workload]
    setup = "head -c 8192 /dev/zero > log"
    run = "python3 -S /files/appender.py log"
    recover = "tr -d '\\\\000' < log"

    # On a slow host, a timer's commit would shift the count of writes.
    [filesystems]
    ext4 = { type = "ext4", mount = "commit=600" }
"""


@pytest.fixture
def appender(testbed):
    shutil.copy(WORKLOADS / "appender.py", testbed.folder)
    return lambda tables: testbed.run(APPENDER + tables)


def test_a_retried_sync_does_not_save_a_failed_write(appender):
    run = appender("""
        [matrix]
        reaction = ["retry", "rewrite", "stop"]

        [crash]
        fail_write = 2
        checks = 0
    """)
    retry, rewrite, stop = run.cells
    assert (retry["verdict"], kinds(retry)) == ("fail", {"lost"})
    assert {v["key"] for v in retry["violations"]} == {"r1"}
    assert retry["violations"][0]["trace"] == "eio"
    assert (rewrite["verdict"], classes(rewrite)) == ("pass", {"durable"})
    assert (stop["verdict"], classes(stop)) == ("pass", {"durable", "unacknowledged"})
    assert (
        "EIO was injected into a write after the begin of 'r1', and run exited with status 1."
        in stop["notes"]
    )


def test_a_failed_flush_leaves_the_record_in_the_cache(appender):
    run = appender("""
        [matrix]
        reaction = ["ignore", "retry"]

        [crash]
        fail_flush = 2
        checks = 0
    """)
    ignore, retry = run.cells
    assert (kinds(ignore), classes(ignore)) == ({"lost"}, {"durable", "unflushed"})
    assert (retry["verdict"], classes(retry)) == ("pass", {"durable"})


def test_an_error_that_never_strikes_is_no_pass(appender):
    run = appender("[crash]\nfail_write = 99")
    assert run.status == 3
    assert "write 99 was to fail, but the disk got only" in run.cells[0]["reason"]


def test_a_disk_that_ignores_flushes_loses_synced_records(appender):
    run = appender("""
        [matrix]
        lies = [true, false]

        [crash]
        schedules = "quiet"

        [disk]
        ignore_flushes = "{{ lies }}"
    """)
    lying, honest = run.cells
    assert (kinds(lying), classes(lying)) == ({"lost"}, {"unflushed"})
    assert (honest["verdict"], classes(honest)) == ("pass", {"durable"})


# Recovery folds the log into the table. Unless it syncs the table first, the log may go before the table comes.
CHECKPOINT = '''
    [workload]
    setup = "head -c 4096 /dev/zero | tee log > table"
    run = """
    mark begin a 1
    echo a 1 | dd of=log conv=notrunc,fdatasync status=none
    mark ack a 1
    """
    recover = """
    if read -r record < log; then
        echo "$record" 1<> table
        [ $CAREFUL = false ] || sync -d table
        head -c 8 /dev/zero 1<> log
        sync -d log
    fi
    if read -r record < table; then echo "$record"; fi
    """

    [matrix]
    careful = [false, true]
    restarts = [true, false]

    [crash]
    schedules = "quiet"
    restart = "{{ restarts }}"
    checks = 0

    [[exclude]]
    where = { careful = true, restarts = false }
'''


def test_a_second_crash_catches_a_careless_recovery(testbed):
    run = testbed.run(CHECKPOINT)
    careless, careful = run.cell(careful=False, restarts=True), run.cell(careful=True)
    assert run.cell(restarts=False)["verdict"] == "pass"
    assert (kinds(careless), classes(careless)) == ({"lost"}, {"fragile"})
    assert careless["violations"][0]["restart"] == "recovery-cut"
    assert testbed("inspect", run.folder, careless["violations"][0]["id"]).status == 1
    assert careful["verdict"] == "pass"
