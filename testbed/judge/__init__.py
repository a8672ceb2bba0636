"""From marks and observations to violations, durability classes and verdicts. Pure: no I/O, no guests.

Other packages ask `oracle.Oracle`, which puts the rest of this package together.
"""
