"""Guests: their images, their hypervisors, and the host's side of the agent."""
