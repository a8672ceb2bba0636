"""The host's side of the agent that runs in each guest (images/agent)."""
