"""`probe selftest`, and the workloads that probe's own tests and benchmarks share with it."""
