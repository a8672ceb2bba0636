"""Checking one crash state: mounting it, running the after-crash commands, and saying what was seen."""
