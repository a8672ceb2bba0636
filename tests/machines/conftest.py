import shutil
import tempfile
from pathlib import Path

import pytest
from machines import shipped as shipping
from machines.accounts import Account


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
