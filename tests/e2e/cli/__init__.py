"""The `probe` command and the Python client."""
