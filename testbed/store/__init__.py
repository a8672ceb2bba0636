"""The run folder: all that reads or writes it."""
