"""report.html, the offline page of a run."""
