"""Task free_benchmark."""
