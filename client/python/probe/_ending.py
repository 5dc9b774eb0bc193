"""Learns when, and how well, the process ends."""

import atexit
import multiprocessing.process
import multiprocessing.util
import sys
from collections.abc import Callable
from types import CodeType

from probe import _tool_ids

_child_status: list[object] = []


def _note_status(_code: CodeType, _offset: int, status: object) -> None:
    _child_status.append(status)


def _watch_child_status() -> None:
    """multiprocessing handles a child's exception itself, and leaves only an exit status."""
    if sys.version_info < (3, 12):
        return  # There the child is finalized while its exception is still in flight.
    monitoring = sys.monitoring
    if (tool := _tool_ids.claim("probe")) is not None:
        monitoring.register_callback(tool, monitoring.events.PY_RETURN, _note_status)
        code = vars(multiprocessing.process.BaseProcess)["_bootstrap"].__code__
        monitoring.set_local_events(tool, code, monitoring.events.PY_RETURN)


def at_exit(action: Callable[[], None]) -> None:
    """`action` may be called twice."""
    atexit.register(action)
    if multiprocessing.parent_process() is not None:
        _watch_child_status()
        # A child may leave without running atexit.
        multiprocessing.util.Finalize(None, action, exitpriority=0)


def failure() -> str | None:
    """At exit: what went wrong, if the process is not ending well."""
    error = sys.exc_info()[1] or getattr(sys, "last_value", None)
    if error is not None and not isinstance(error, SystemExit):
        return type(error).__name__
    status = error.code if error is not None else next(iter(_child_status), None)
    return f"exit status {status}" if status else None
