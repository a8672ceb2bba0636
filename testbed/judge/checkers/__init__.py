"""The checkers, a file for each. `checker.py` has their interface, and `registry.py` lists them."""
