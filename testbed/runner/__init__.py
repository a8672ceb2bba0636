"""From a plan to a run folder, and checking such a folder again."""
