"""The agent's part in `--native`: it runs on the host's kernel, inside bubblewrap, on a copy of the guest's root."""
