"""Measures the speed of probe and the quality of its verdicts."""
