"""The trace: its file format, the marks in it, and its exchange with dm-log-writes."""
