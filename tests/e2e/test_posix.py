"""The model filesystem `posix`, and the note that it gives a cell which passes on a real one."""

import pytest
from support.driving import classes, kinds

pytestmark = pytest.mark.guest

STORE = """
    for key in k1 k2; do
        mark begin $key saved
        echo saved > $key
        sync $key $DIRECTORY
        for n in 1 2 3; do echo working >> logs/debug; done
        mark ack $key saved
    done
    """


def test_a_forgotten_directory_sync_fails_on_posix_and_gets_a_note_on_ext4(testbed):
    testbed.write("store.sh", STORE)
    run = testbed.run("""
        crash.schedules = "quiet"
        crash.restart = false
        guest.files = ["store.sh"]
        matrix = { filesystem = ["ext4", "posix"], directory = ["", "."] }
        crash.checks = 40
        [workload]
        setup = "mkdir logs"
        run = "sh /files/store.sh"
        recover = "for key in k1 k2; do if grep -qs saved $key; then echo $key saved; fi; done"
        """)
    masked, real, forgotten, safe = run.cells
    assert [cell["verdict"] for cell in run.cells] == ["pass", "pass", "fail", "pass"]
    (note,) = masked["notes"]
    assert (
        "`k1` was created" in note and "store.sh:3" in note and "ext4 provides" in note and not real["notes"]
    )
    assert (kinds(forgotten), classes(forgotten), classes(safe)) == ({"lost"}, {"unsynced"}, {"durable"})
    lost = forgotten["violations"][0]
    assert (lost["cause"], lost["source"]) == ("directory-not-synced", "/files/store.sh:3")
    # The log that recovery never reads multiplies the states, and not the checks.
    assert safe["coverage"]["exhaustive"] and int(safe["coverage"]["states"]) > 8 * safe["coverage"]["checks"]
    assert testbed("verify", run.folder).status == 0
    testbed.write("script", "echo files: $(ls)")
    with (testbed.folder / "script").open() as script:
        again = testbed("inspect", run.folder, lost["id"], "--shell", stdin=script)
    assert (
        again.status == 1
        and "posix is a model" in again.stdout
        and "files: logs lost+found\n" in again.stdout
    )
    assert (
        "no real disk"
        in testbed("trace", "export", run.folder / "cells" / safe["name"], "--out", "log").stderr
    )


MAPPED = """
import mmap, os
way, pages = os.environ["WAY"], mmap.mmap(os.open("f", os.O_RDWR), 0)
if way == "unsynced":
    pages.resize(1 << 20)  # which moves it
pages[4096] = 49
if way == "in-order":
    pages.flush(4096, 4096)
pages[0] = 49
pages.flush(4096 if way == "unsynced" else 0, 4096 if way == "unsynced" else 8192)
"""


@pytest.mark.long
def test_stores_to_a_mapping_are_judged_unless_the_file_is_too_large_to_follow(testbed):
    """The first page says that the second is filled."""
    testbed.write("mapped.py", MAPPED)
    run = testbed.run("""
        guest.files = ["mapped.py"]
        matrix = { filesystem = "posix", way = ["in-order", "together", "unsynced", "large"] }
        [workload]
        setup = "truncate -s $([ $WAY = large ] && echo 17M || echo 8K) f"
        run = "mark begin f 11; python3 -S /files/mapped.py; mark ack f 11"
        recover = "[ \\"$(head -c 1 f)\\" != 1 ] || echo f $(head -c 8K f | tr -cd 1)"
        """)
    in_order, together, unsynced, large = run.cells
    assert (in_order["verdict"], classes(in_order)) == ("pass", {"durable"})
    assert [(v["kind"], v["cause"]) for v in together["violations"]] == [("corrupt", "wrong-order")]
    lost = next(one for one in unsynced["violations"] if one["kind"] == "lost")
    assert (lost["cause"], lost["source"]) == ("file-not-synced", "/files/mapped.py:2")
    assert "msync" in lost["advice"]
    assert large["verdict"] == "inconclusive" and "past the limit" in large["reason"]
