"""One supervised execution in a real guest, and the model of its calls."""

import sys

from support.driving import Testbed

from testbed.store.cell_folder import CellFolder
from testbed.syscalls.model import CallModel
from testbed.syscalls.tree import ROOT, Node, Tree

SIZES = {"a": 16384, "b": 16384, "large": 4 << 20}
_STEPPING = """
import functools, testbed.cli
from testbed.capture.supervision import Setting
Setting.__init__ = functools.partialmethod(Setting.__init__, steps_stores=True)
testbed.cli.main()
"""


def supervised(folder, python, *, steps_stores=False, programs=(), setup="true", filesystem="ext4"):
    """The Python program starts on the files of `SIZES`, which hold zeroes. The `programs` are in /files."""
    testbed = Testbed(folder)
    if steps_stores:
        testbed.program = [sys.executable, "-c", _STEPPING]
    testbed.write("main.py", python)
    made = "; ".join(f"truncate -s {size} {name}" for name, size in SIZES.items())
    run = testbed.run(f"""
        crash = {{ schedules = "quiet", checks = 0, restart = false }}
        guest.files = {["main.py", *programs]}
        matrix.filesystem = "{filesystem}"
        [workload]
        setup = "{made}; {setup}"
        run = "python3 -S /files/main.py; echo status $? > /data/status; sync"
        recover = "test ! -e status"
        """)
    record = CellFolder(run.folder / "cells" / run.cell()["name"]).record("run")
    assert record, run.stderr
    # The shell's calls are the last three. The cell is inconclusive at once, so no time goes into checks.
    _, status, _ = reversed([record.calls.popitem()[1] for _ in range(3)])
    assert status.data == b"status 0\n", run.stderr
    base = Tree({ROOT: Node(0o40755)})
    for number, (name, size) in enumerate(SIZES.items(), 1):
        base.nodes[ROOT].entries[name], base.nodes[number] = number, Node(0o100644)
        base.nodes[number].content.resize(size)
    return CallModel(base, record)
