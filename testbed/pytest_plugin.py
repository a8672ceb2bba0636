"""The pytest plugin. It does nothing, and imports none of the testbed, until a test uses its fixture."""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from testbed.results import RunResult


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("powerloss", "power-loss testbed").addoption(
        "--powerloss-out",
        metavar="DIR",
        help="Keep the run folders of the powerloss fixture here. Default: pytest's temporary folder.",
    )


@pytest.fixture
def powerloss(request: pytest.FixtureRequest, tmp_path: Path) -> "PlanRunner":
    """Runs power-loss plans: `powerloss.run("plan.toml")` fails the test unless the run passes."""
    kept = request.config.getoption("--powerloss-out")
    out = request.config.invocation_params.dir / kept if kept else tmp_path
    return PlanRunner(request.path.parent, out, request.node.name)


class PlanRunner:
    """Runs plans for one test, as the fixture `powerloss`. `folder` is the run folder of the latest `run`."""

    def __init__(self, beside: Path, out: Path, test: str) -> None:
        self._beside, self._out = beside, out
        self._prefix = re.sub(r"[^\w.]+", "-", test, flags=re.ASCII)[:60].strip("-") + "-"
        self.folder: Path | None = None

    def run(
        self,
        plan: str | os.PathLike[str],
        *,
        only: Mapping[str, str | int | bool] | None = None,
        jobs: int | None = None,
        deadline: str | None = None,
        fail_fast: bool = False,
        native: bool = False,
        check: bool = True,
    ) -> "RunResult":
        """Run a plan: a path, which is looked for beside the test's file first, or a bundled plan's name.

        A run that fails or is inconclusive fails the test, unless `check` is false. A bad plan always does.
        """
        __tracebackhide__ = True
        from testbed.report.terminal import summary as terminal
        from testbed.results import RunResult, to_toml_text

        self._out.mkdir(parents=True, exist_ok=True)
        self.folder = folder = Path(tempfile.mkdtemp(prefix=self._prefix, dir=self._out))
        flags = [f"--only={axis}={to_toml_text(value)}" for axis, value in (only or {}).items()]
        flags += [f"--{name}={v}" for name, v in (("jobs", jobs), ("deadline", deadline)) if v is not None]
        flags += ["--fail-fast"] if fail_fast else []
        flags += ["--native"] if native else []
        near = self._beside / plan
        found = near if near.is_file() or (near / "plan.toml").is_file() else plan
        # A process of its own, so that the tests' patches, threads and signal handlers cannot sway a verdict.
        command = [sys.executable, "-P", "-m", "testbed", "run", "--json", f"--out={folder}", *flags]
        environment = {"TESTBED_RUNS_AT_ONCE": os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"), **os.environ}
        done = subprocess.run(
            [*command, "--", found], stdin=subprocess.DEVNULL, capture_output=True, env=environment
        )
        if problem := _why_no_result(done):
            pytest.fail(f"testbed: {problem}", pytrace=False)
        result = RunResult.model_validate_json(done.stdout)
        if check and result.verdict != "pass":
            pytest.fail(terminal.failure_message(result, folder), pytrace=False)
        return result


def _why_no_result(done: "subprocess.CompletedProcess[bytes]") -> str | None:
    from testbed.base.text import decode, printable, tail

    try:
        return printable(json.loads(done.stdout).get("error", "")) or None
    except ValueError:
        return f"it ended with status {done.returncode}, and no result.\n{tail(decode(done.stderr))}"
