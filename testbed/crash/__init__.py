"""The crash methods, a file for each, and the steps that they share. `method.py` has their interface."""
