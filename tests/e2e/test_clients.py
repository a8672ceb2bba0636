"""Each client for marks, as `testbed init` writes it."""

import subprocess

import pytest
from support.driving import kinds

from testbed.runner.starters import LANGUAGES

pytestmark = pytest.mark.guest


@pytest.mark.parametrize(
    "language", [pytest.param(one, marks=[pytest.mark.long] * (one != "c")) for one in LANGUAGES]
)
def test_the_starter_runs_as_written_and_its_control_fails(testbed, language):
    said = testbed("init", "my store", "--language", language).stdout
    folder, build = testbed.folder / "my store", LANGUAGES[language].build
    assert build in said.splitlines()[-1]
    subprocess.run(build, shell=True, cwd=folder, check=True)
    plan = folder / "plan.toml"
    plan.write_text(plan.read_text().replace('budget = "10s"', "checks = 0\nrestart = false"))
    run = testbed.run(plan)
    careful, hasty = run.cells
    marked = [(record["key"], record["value"]) for record in careful["records"]]
    assert sorted(marked, key=str) == [("colour", "dark red"), ("colour", None), ("size", "large")]
    assert (run.status, careful["verdict"], "lost" in kinds(hasty)) == (0, "pass", True)
