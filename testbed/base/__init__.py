"""Small helpers that know nothing of crashes: limits, text, files, processes and cancellation."""
