"""Find the operator that computes wrong numbers, on your real tensors, while training runs."""

from probe._debugger import PrecisionDebugger, module_dump, module_dump_end
from probe._references import reference
from probe._seeding import seed_all
from probe._session import ConfigError

__all__ = [
    "ConfigError",
    "PrecisionDebugger",
    "module_dump",
    "module_dump_end",
    "reference",
    "seed_all",
]
