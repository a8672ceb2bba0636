import inspect
import subprocess
import sys
from pathlib import Path

import pytest
from support import made

import testbed as package


def test_until_it_is_used_the_plugin_imports_nothing(testbed):
    testbed.write(
        "test_other.py",
        """
        import sys

        def test_other(request):
            assert request.config.pluginmanager.has_plugin("testbed")
            assert {n for n in sys.modules if n.startswith("testbed")} == {"testbed", "testbed.pytest_plugin"}
            assert not {"pydantic", "rich", "click", "jinja2", "paramiko"} & set(sys.modules)
        """,
    )
    done = subprocess.run(
        [sys.executable, "-m", "pytest"], cwd=testbed.folder, capture_output=True, text=True
    )
    assert "1 passed" in done.stdout, done.stdout


def test_a_bad_plan_fails_the_test_even_unchecked(powerloss, tmp_path):
    (tmp_path / "plan.toml").write_text('[workload]\njournal = "apend-log"\n')
    with pytest.raises(pytest.fail.Exception, match="Did you mean 'append-log'"):
        powerloss.run(tmp_path / "plan.toml", check=False)


def test_the_public_names(tmp_path):
    run = made.make(tmp_path / "run", ["lossy"])
    assert (
        package.read_result(str(tmp_path / "run")) == package.read_result(tmp_path / "run/result.json") == run
    )
    names = ["CellResult", "PlanRunner", "RecordResult", "RunResult", "Violation", "read_result"]
    assert [getattr(package, name).__name__ for name in dir(package)] == package.__all__ == names
    arguments = inspect.signature(package.PlanRunner.run).parameters
    assert list(arguments) == ["self", "plan", "only", "jobs", "deadline", "fail_fast", "native", "check"]
    assert (run.cells[0].label, run.cells[0].kinds) == ("filesystem=ext4 mode=lossy", ["lost"])
    assert (Path(package.__file__).parent / "py.typed").exists()
    assert not hasattr(package, "Witness")
