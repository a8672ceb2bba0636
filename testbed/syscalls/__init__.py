"""System calls: reading them, and what each does to files. Pure functions, with no I/O."""
