"""Choosing which crash states to check, and shrinking those that fail. Pure: it knows nothing of guests."""
