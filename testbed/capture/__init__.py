"""Running `setup` and `run` in a guest, and recording what they do."""
