"""The test disk, on the host: its NBD server, its recorder, and the crash states that it may be left in."""
