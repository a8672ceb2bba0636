"""Fixtures that tests in any folder may use."""

import shutil
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers
from support import shipped as shipping
from support.accounts import Account
from support.driving import Run, Testbed

from testbed.cli import main

# Seeded, so that a failure repeats; with no deadline, since guests may be running beside these tests.
settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")
# Hypothesis also draws literals from whichever of our modules are loaded. Even with a fixed seed, a test's
# examples would then depend on the tests that its worker ran before. There is no setting for this.
providers.is_local_module_file = lambda path: False


def pytest_collection_modifyitems(config, items):
    """The longer proofs run only when they are asked for, with `-m long`."""
    for item in items:
        # Only to end a hang. A slow host may first build images, or wait for another process that does.
        if item.get_closest_marker("long"):
            item.add_marker(pytest.mark.timeout(7200))
        elif item.get_closest_marker("guest"):
            item.add_marker(pytest.mark.timeout(1800))
    if "long" not in config.option.markexpr:
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("long")])
        items[:] = [item for item in items if not item.get_closest_marker("long")]


@pytest.fixture
def testbed(tmp_path, request):
    """The real command, run in a folder of its own."""
    command = Testbed(tmp_path)
    command.restarts = not request.node.get_closest_marker("first_life")
    if request.node.get_closest_marker("long"):
        command.timeout = None  # the test's own limit ends a hang
    return command


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """The command, in this process: starting Python anew would be most of each test's time."""

    def call(*words):
        monkeypatch.setattr(sys, "argv", ["testbed", *map(str, words)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as ending:
            main()
        return Run(ending.value.code, *capsys.readouterr())

    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("COLUMNS", raising=False)
    return call


def _account(ordinary):
    # Not under pytest's folder, which is private, and too deep for a socket's path.
    home = Path(tempfile.mkdtemp(prefix="home", dir="/tmp"))
    try:
        yield Account(home, ordinary)
    finally:
        shutil.rmtree(home)


@pytest.fixture(scope="session")
def ordinary():
    yield from _account(ordinary=True)


@pytest.fixture
def myself():
    """Whoever runs the tests: in CI, root."""
    yield from _account(ordinary=False)


@pytest.fixture(scope="session")
def shipped(pytestconfig):
    return shipping.obtain(pytestconfig.cache.mkdir("shipped"))
