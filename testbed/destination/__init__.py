"""The destination: a mock server for remote actions. It runs on the host, so it survives a guest's crash."""

from testbed.destination.scenario import Scenario, scenarios
from testbed.destination.server import Destination

__all__ = ["Destination", "Scenario", "scenarios"]
