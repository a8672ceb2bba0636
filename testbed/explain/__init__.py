"""Why a violation happened: a smaller crash state that shows it, and its cause. No verdict depends on this."""
