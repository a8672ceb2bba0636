"""From marks and observations to violations, classes and verdicts. Pure functions: no I/O, no guests."""
