"""The tables of a plan file, each as a model that validates it."""
