"""The causes of violations. Each has a file with the rules that show it, and `registry` has their order."""
