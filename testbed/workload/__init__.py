"""Running the user's commands in a guest: `setup`, `run` and `recover`."""
