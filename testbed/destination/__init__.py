"""The remote side of an audited action. It runs on the host, so it outlives the guest's crash."""

from testbed.destination.scenario import Scenario, scenarios
from testbed.destination.server import Destination

__all__ = ["Destination", "Scenario", "scenarios"]
