"""The power-loss testbed."""
