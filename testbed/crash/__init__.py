"""Ways to crash a workload, and to check what is left."""
