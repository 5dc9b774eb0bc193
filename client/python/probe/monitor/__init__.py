"""Statistics of a whole training run, and alerts on them. See docs/monitor.md."""
