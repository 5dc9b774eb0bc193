"""Find the operator that computes wrong numbers, on your real tensors, while training runs."""

from probe._debugger import ConfigError, PrecisionDebugger
from probe._references import reference

__all__ = ["ConfigError", "PrecisionDebugger", "reference"]
