"""What capturing and checking share: the guest in which a cell's commands run, and their remote side."""
