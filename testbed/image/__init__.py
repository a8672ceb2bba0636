"""Building and caching what a guest boots: its root filesystem, its kernel and its packages."""
