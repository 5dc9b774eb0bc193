"""Workloads, faults to plant and a local server: what the tests, benchmarks and examples share."""
