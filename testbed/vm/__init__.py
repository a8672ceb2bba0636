"""Running guests: the machine as data, its hypervisors, and the host's side of the agent."""
