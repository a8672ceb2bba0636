"""Generated workloads: many short sequences of calls, each crashed after its syncs. docs/hunt.md describes them."""
