"""From a TOML file to validated cells."""
