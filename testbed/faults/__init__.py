"""The faults that a plan may add to the power cut, a file for each. `fault.py` has their interface."""
