"""The pytest plugin. It does nothing until a test uses it."""
