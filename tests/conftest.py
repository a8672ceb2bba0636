import pytest
from driving import Testbed


@pytest.fixture
def testbed(tmp_path):
    """The real command, run in a folder of its own."""
    return Testbed(tmp_path)
