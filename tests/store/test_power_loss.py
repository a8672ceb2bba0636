"""The testbed, tested with the testbed: after a power cut, a cell that has a result has all its files, whole."""

import os
from datetime import UTC, datetime
from pathlib import Path

import pytest
from support.driving import ROOT, classes, kinds

from testbed.judge.evidence import Evidence
from testbed.runner import plans
from testbed.runner.cell import give_up
from testbed.store import folder as store
from testbed.store.job import Job

# The steps of testbed/store/cell_folder.py. Each control leaves out one kind of sync.
WRITER = """
    import os, sys
    from pathlib import Path
    import durable

    cell, sync = Path("run/cells/001"), durable.sync
    if os.environ["WITHOUT"] == "syncing-the-result":
        durable.sync = lambda path: path.name.endswith(".partial") or sync(path)
    if os.environ["WITHOUT"] == "syncing-the-trace":
        durable.write_last = durable.write_whole
    durable.make_folder(cell)
    os.system("mark begin cell whole")
    (cell / "run.trace").write_bytes(b"t" * 9000)
    durable.write_last(cell / "result.json", b"r" * 5000)
    os.system("mark ack cell whole")
    """
READER = """
    cd run/cells/001 2>/dev/null && [ -e result.json ] || exit 0
    [ "$(tr -cd r < result.json | wc -c) $(tr -cd t < run.trace | wc -c)" = "5000 9000" ] && state=whole
    echo cell ${state:-torn}
    """


@pytest.mark.guest
def test_a_result_that_exists_is_whole_and_so_is_its_cell(testbed):
    testbed.write("durable.py", (ROOT / "testbed/base/durable.py").read_text())
    testbed.write("writer.py", WRITER)
    testbed.write("reader.sh", READER)
    run = testbed.run(
        """
        crash.schedules = "quiet"
        crash.restart = false
        guest.files = ["durable.py", "writer.py", "reader.sh"]
        workload = { run = "python3 /files/writer.py", recover = "sh /files/reader.sh" }
        matrix = { without = ["nothing", "syncing-the-result", "syncing-the-trace"], filesystem = "xfs" }
        """
    )
    for cell in run.cells:
        if cell["params"]["without"] == "nothing":
            assert (cell["verdict"], classes(cell)) == ("pass", {"durable"}), cell["reason"]
        else:
            assert "corrupt" in kinds(cell)


def test_the_run_folder_takes_those_steps(tmp_path, monkeypatch):
    synced, fsync = [], os.fsync

    def noting(handle):
        synced.append(Path(os.readlink(f"/proc/self/fd/{handle}")))
        fsync(handle)

    monkeypatch.setattr(os, "fsync", noting)
    cell = plans.load("quickstart").cells[0]
    run = store.RunFolder.create("plan", tmp_path / "new/run", datetime.now(UTC))
    run.add_archive(lambda path: path.write_bytes(b"tar"))
    assert [path.name for path in synced[-2:]] == ["packed", "files"]
    folder = run.cell(cell.name)
    result = give_up(Job(cell=cell, archives=[]), folder, OSError()).result
    assert {tmp_path, tmp_path / "new", run.path, run.path / "cells"} <= set(synced)

    (folder.path / "run.trace").write_bytes(b"trace")
    synced.clear()
    folder.finish(Evidence("replay"), result)
    assert set(folder.path.iterdir()) <= set(synced[:-2])
    assert synced[-2:] == [folder.path / ".result.json.partial", folder.path]
