"""Runs in the guest and does as the host asks. It needs only Python 3.9 and its standard library."""
