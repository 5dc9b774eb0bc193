"""Shares sys.monitoring with the job's other tools."""

import sys

# Of its ids, those that no debugger, profiler or coverage tool has.
_SPARE = (4, 3, 5)


def claim(name: str) -> int | None:
    """An id that is now the caller's. None if all are taken, or this Python has none."""
    if sys.version_info < (3, 12):
        return None
    tool = next((tool for tool in _SPARE if sys.monitoring.get_tool(tool) is None), None)
    if tool is not None:
        sys.monitoring.use_tool_id(tool, name)
    return tool
