"""The rules that name the cause of a violation."""
