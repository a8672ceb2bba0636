"""A fault, a checker, a state space and a layer are each one new file, and one new line in a registry.

The test adds those to a copy of the package, and runs plans with it on the fake guest.
"""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest
from support.driving import ROOT

FAULT = """
from testbed.disk.recorder import Treatment
from testbed.faults.fault import Fault

class LostWrite(Fault):
    key = "lose_write"

    def treat(self, request, number):
        return Treatment.IGNORE if (request, number) == ("write", self.value) else Treatment.OBEY
"""

CHECKER = """
from testbed.judge.anomaly import Anomaly
from testbed.judge.checkers.checker import Checker

class NotEarly(Checker):
    name = "not-early"
    promises = {"isolated": ("early",)}

    def anomalies(self, history, seen, cuts, strict):
        for record in history.records:
            if seen.values.get(record.key) == record.value and cuts[0][0] < record.ack:
                yield Anomaly("early", record.key, [(cuts[0][0], record.ack - 1)])
"""

SPACE = """
from testbed.judge.traits import SpaceTraits
from testbed.spaces.blocks import Blocks
from testbed.trace.format import TraceWriter

class NoCache(Blocks):
    traits = SpaceTraits("no-cache", filesystem={"type": "ext4"})

    @classmethod
    def adopt(cls, recovery, folder, trace, final):
        captured = folder.trace(trace)
        folder.trace_path(trace).unlink()
        writer = TraceWriter(folder.trace_path(trace), captured.size, captured.sector)
        for event in captured.events:
            if event.mark:
                writer.mark(event.mark)
            elif event.writes:
                writer.write(event.offset, captured.payload(event), fua=True)
        writer.close()
"""

LAYER = """
from testbed.layers.layer import Layer

_MAP = 'dmsetup create $NAME --table "0 $(blockdev --getsz $DISKS) linear $DISKS 0"'
LINEAR = Layer("linear", create=_MAP, attach=_MAP, detach="dmsetup remove $NAME", packages=("dmsetup",))
"""

ADDED = [
    ("layers", "linear", "LINEAR", LAYER),
    ("faults", "lost_write", "LostWrite", FAULT),
    ("judge/checkers", "not_early", "NotEarly", CHECKER),
    ("spaces", "no_cache", "NoCache", SPACE),
]

PLANS = """
import json, pathlib, sys
from support.cells import run_faked
from support.fake_guest import save
from testbed.results import RunContext
from testbed.runner import plans
from testbed.runner.run import finish
from testbed.runner.verify import verify
from testbed.store.folder import RunFolder

def never_flush(disk):
    yield "begin key 1"
    disk.write(0, b"1")
    yield "ack key 1"

def outcome(run, crash={}, **tables):
    cell = run_faked(pathlib.Path(), run=run, crash={"schedules": "quiet", **crash}, **tables)
    folder = RunFolder(cell.path.parents[1])
    finish(folder, RunContext(**dict.fromkeys(RunContext.model_fields, "0")), [cell.result()])
    return [cell.result().verdict, *cell.result().kinds, *verify(folder.path).problems]

def packages(**own):
    workload, filesystems = {"run": ":", "recover": ":"}, {"own": {"type": "ext4", **own}}
    plan = {"workload": workload, "matrix": {"filesystem": "own"}, "filesystems": filesystems}
    return set(plans.cells_of(plan, pathlib.Path())[0].recipe.packages)

json.dump({
    "layer": [*packages(layers=["linear"]) - packages()],
    "fault": [outcome(save), outcome(save, crash={"lose_write": 1})],
    "checker": [outcome(save), outcome(save, gate={"promises": ["durable", "isolated"]})],
    "space": [outcome(never_flush, matrix={"filesystem": "no-cache"}), outcome(never_flush)],
}, sys.stdout)
"""


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    copy = tmp_path_factory.mktemp("seams")
    shutil.copytree(ROOT / "testbed", copy / "testbed")
    for bundled in ("clients", "images", "journals", "plans"):
        (copy / bundled).symlink_to(ROOT / bundled)
    for package, module, name, text in ADDED:
        (copy / f"testbed/{package}/{module}.py").write_text(text)
        registry = copy / f"testbed/{package}/registry.py"
        line = f'    "testbed.{package.replace("/", ".")}.{module}:{name}",'
        registry.write_text(registry.read_text().replace('",\n)\n', f'",\n{line}\n)\n'))
    environment = {**os.environ, "PYTHONPATH": f"{copy}:{ROOT / 'tests'}"}
    done = subprocess.run(
        [sys.executable, "-c", PLANS], cwd=copy, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_each_addition_changes_a_verdict_which_is_stored_and_verified(outcomes):
    assert {name: one for name, one in outcomes.items() if name != "layer"} == {
        "fault": [["pass"], ["fail", "lost"]],
        "checker": [["pass"], ["fail", "early"]],
        "space": [["pass"], ["fail", "lost"]],
    }


def test_a_plan_can_ask_for_an_added_layer_and_gets_its_tools(outcomes):
    assert outcomes["layer"] == ["dmsetup"]


@pytest.mark.parametrize(
    ("question", "own_files"),
    [
        (r"""(==|!=|in) \(?["']posix["']|isinstance\(.*Posix""", {"store/upgrade.py"}),
        (
            r"""["'](any-command|\(exit\))["']|\bif\b.*\.exit_point""",
            {
                "runner/try_plan.py",
                "plan/wrapped.py",
                "judge/checkers/paths.py",
                "judge/format_2.py",
                "store/upgrade.py",
                "plan/retired.py",
                "blind_spots/beyond_the_disk.py",
            },
        ),
        (
            r"\.generate\b(?!\()",
            {"plan/tables/workload.py", "plan/generated.py", "runner/hunts/of_calls.py", "hunt"},
        ),
        (
            r"(?<!\[)workload\.(operations|start)\b",
            {"plan/operations.py", "runner/hunts/of_operations.py", "operations"},
        ),
    ],
    ids=["posix", "try", "hunt", "operations"],
)
def test_only_its_own_files_ask_what_kind_a_cell_is(question, own_files):
    package = ROOT / "testbed"
    asking = {
        str(path.relative_to(package))
        for path in package.rglob("*.py")
        if re.search(question, path.read_text())
    }
    assert asking, "the pattern no longer finds even its own files"
    assert {name for name in asking if name.split("/")[0] not in own_files} <= own_files
