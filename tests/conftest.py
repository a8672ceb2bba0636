import pytest
from driving import Testbed
from hypothesis import HealthCheck, settings

# Seeded, so that a failure repeats; with no deadline, since guests may be running beside these tests.
settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")


@pytest.fixture
def testbed(tmp_path):
    """The real command, run in a folder of its own."""
    return Testbed(tmp_path)
