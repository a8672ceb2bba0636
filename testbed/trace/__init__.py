"""The trace: its file format, the marks in it, and conversion to and from dm-log-writes."""
