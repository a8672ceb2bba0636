"""Speed and memory against their targets. docs/performance.md has the method and the current figures."""
