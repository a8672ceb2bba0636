"""Where in the user's own code a system call was made."""
