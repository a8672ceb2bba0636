"""The state spaces, a file for each: the crash states that one execution can leave. `space.py` has their interface."""
