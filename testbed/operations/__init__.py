"""Sequences of a plan's `[workload.operations]`: making them, choosing steps to crash, and shrinking a failure."""
