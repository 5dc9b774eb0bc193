"""The training monitor and its alerts."""
