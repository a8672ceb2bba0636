import csv
import importlib.util
import io
import sys

import pytest
from support.driving import ROOT

from testbed.runner import plans

ATLAS = ROOT / "plans/atlas"


def module(name):
    spec = importlib.util.spec_from_file_location(name, ATLAS / f"{name}.py")
    sys.modules[name] = loaded = importlib.util.module_from_spec(spec)
    sys.dont_write_bytecode, before = True, sys.dont_write_bytecode
    spec.loader.exec_module(loaded)
    sys.dont_write_bytecode = before
    return loaded


litmus = module("litmus")
A, B, C, D, ZERO = litmus.A, litmus.B, litmus.C, litmus.D, bytes(4096)

# For each litmus, files that break its property; and files on the way that do not, if there are any.
OUTCOMES = {
    "overwrite-sector": ({"one/f": A + B[:512] + A[512:] + A}, None),
    "overwrite-blocks": ({"one/f": B + A + B}, None),
    "append-block": ({"one/f": A + ZERO}, None),
    "append-blocks": ({"one/f": A + B}, None),
    "append-content": ({"one/f": b"a" * 5000 + bytes(6000)}, {"one/f": b"a" * 5000 + b"b" * 3192}),
    "append-prefix": ({"one/f": A + B + ZERO + D}, {"one/f": A + B + C}),
    "rename": ({"one/f": A, "two/g": A}, None),
    "replace-by-rename": ({"one/f": b""}, {"one/f": A, "one/tmp": b""}),
    "replace-by-truncate": ({"one/f": b""}, None),
    "create-by-rename": ({"one/f": b""}, {"one/tmp": b""}),
    "appends-to-one-file": ({"one/f": A + ZERO + C}, {"one/f": A + B + ZERO}),
    "appends-to-two-files": ({"one/f": A, "two/g": A + C}, {"one/f": A + B, "two/g": A}),
    "append-then-rename": ({"one/g": A}, {"one/f": A + B}),
    "overwrite-then-create": ({"one/f": A, "two/g": b""}, {"one/f": B}),
    "create-then-unlink": ({}, {"one/f": b"", "two/g": b""}),
    "fsync-new-file": (None, None),  # broken by `old`, after its ack
}


@pytest.mark.parametrize("name", litmus.LITMUS)
def test_each_litmus_tells_its_outcomes_apart(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(litmus, "commit", print)
    one = litmus.LITMUS[name]()
    litmus.setup(one)
    litmus.recover(one)
    one.act()
    litmus.recover(one)
    printed = capsys.readouterr().out.splitlines()
    assert (printed[0], printed[-1]) == ("files old", "files new")
    broken, allowed = OUTCOMES[name]
    assert broken is None or litmus.outcome(one, broken) not in ("old", "new")
    assert allowed is None or litmus.outcome(one, allowed) == "old"


def test_the_plan_runs_every_litmus_once_on_each_filesystem_and_kernel():
    cells = plans.load("atlas").cells
    places = {(cell.params["kernel"], cell.params["filesystem"], cell.params["litmus"]) for cell in cells}
    assert len(cells) == len(places) == (2 * 9 + 7) * len(litmus.LITMUS)
    assert {name for _, _, name in places} == set(litmus.LITMUS)


@pytest.mark.guest
@pytest.mark.long
def test_a_slice_of_the_atlas(testbed):
    """xfs overwrites in place, and btrfs copies on write."""
    only = ["kernel=6.1", "filesystem=xfs", "filesystem=btrfs", "litmus=overwrite-blocks"]
    run = testbed.run("atlas", *(word for item in only for word in ("--only", item)))
    assert run.status == 1
    heading, row = csv.reader(
        io.StringIO(testbed("report", run.folder, "--by", "filesystem", "--format", "csv").stdout)
    )
    assert heading == ["xfs", "btrfs"]
    assert [entry.splitlines()[0] for entry in row] == ["fail: corrupt", "pass (every state)"]
    assert testbed("inspect", run.folder, row[0].splitlines()[1].split()[0]).status == 1
