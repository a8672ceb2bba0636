"""`testbed fix`: the fewest syncs that make a run's failing cells pass."""
