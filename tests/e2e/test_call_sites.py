"""A call's site: the same number for one place in a program, in each process and each execution."""

import subprocess

import pytest
from support.driving import WORKLOADS, compile_static

from testbed.store.cell_folder import CellFolder

pytestmark = pytest.mark.guest

PYTHON = """
import os
def save(name): os.write(os.open(name, os.O_WRONLY), b"x")
for _ in range(12): save("a")
save("b")
"""
SHELL = "for n in 1 2 3; do echo x >> a; done\necho x >> b\n"
PROGRAMS = ["/files/sites", "/files/dynamic", "python3 -S /files/sites.py", "sh /files/sites.sh"]


def test_each_place_has_one_site(testbed):
    compile_static("sites", testbed.folder)
    subprocess.run(["gcc", "-O2", "-o", testbed.folder / "dynamic", WORKLOADS / "sites.c"], check=True)
    testbed.write("sites.py", PYTHON)
    testbed.write("sites.sh", SHELL)
    testbed.write("all.sh", "".join(f"for n in 1 2; do {program}; done\n" for program in PROGRAMS))
    run = testbed.run("""
        guest.files = ["sites", "dynamic", "sites.py", "sites.sh", "all.sh"]
        workload = { setup = "touch a b c", run = "sh /files/all.sh; mark ack c", recover = "ls | grep c || :" }
        matrix.filesystem = "xfs"
        crash = { schedules = "quiet commit", checks = 0 }
        """)
    folder = CellFolder(run.folder / "cells" / run.cell()["name"])
    quiet, commit = (
        {(one.call.site, one.call.file.path) for one in calls if one.call.name == "write"}
        for calls in (folder.record(trace).calls.values() for trace in ("run", "commit"))
    )
    assert quiet == commit
    assert len(quiet) == len({site for site, _ in quiet}) == 2 * len(PROGRAMS)
