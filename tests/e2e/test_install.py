"""A wheel with no extras, in a new virtual environment, used by an ordinary user in awkward places."""

import copy
import os
import subprocess
import sys

import pytest
from support.accounts import copy_images
from support.driving import ROOT, classes

pytestmark = pytest.mark.guest

PLAN = """
    guest.files = "a, é.sh"
    matrix.filesystem = "xfs"
    crash.checks = 0
    workload = { run = "sh /files/*.sh", recover = "[ ! -e k ] || echo k v" }
    """


def install(home):
    python, pip = os.path.realpath(sys.executable), [sys.executable, "-m", "pip", "-q"]
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", home, ROOT], check=True)
    subprocess.run([python, "-m", "venv", "--without-pip", home / "venv"], check=True)
    wheel = next(home.glob("*.whl"))
    subprocess.run(
        [*pip, "--python", home / "venv", "install", "--no-compile", wheel], check=True, umask=0o022
    )
    return home / "venv/bin/testbed"


def test_it_runs_from_a_wheel(ordinary):
    user = copy.copy(ordinary)
    user.folder = home = ordinary.folder / "José's files, 2"
    (scratch := home / ("a long name, " * 15) / ("é" * 100)).mkdir(parents=True)
    user.program = [install(home)]
    assert not [path for name in ("libvirt*", "distributed") for path in home.glob(f"venv/lib/*/*/{name}")]
    copy_images(home / ".cache/powerloss-testbed")
    user.environment = {"PATH": os.defpath, "HOME": str(home), "TMPDIR": str(scratch)}
    user.write("read only, plan/a, é.sh", ": > k; sync .; mark ack k v")
    plan = user.write("read only, plan/plan.toml", PLAN)
    for folder, _, _ in os.walk(home):
        os.chown(folder, user.uid, -1)
    plan.parent.chmod(0o555)
    try:
        quickstart = user("run", "quickstart", "--only", "mode=write", "--json", "--jobs", 1)
        own = user.run(plan)
    finally:
        plan.parent.chmod(0o755)
    assert (quickstart.status, classes(quickstart.cell())) == (0, {"unsynced"}), quickstart.stderr
    assert (own.status, classes(own.cell())) == (0, {"durable"}), own.stderr
    assert user("verify", own.folder).status == user("doctor").status == 0
    assert not list(scratch.iterdir())
    assert "pip install 'powerloss-testbed[cluster]'" in user("run", "quickstart", "--cluster", "").stderr
