"""The test disk, on the host: its server, its trace, and the states that a power cut may leave."""
