"""Learns when, and how well, the process ends."""

import atexit
import contextlib
import functools
import importlib
import multiprocessing.process
import multiprocessing.util
import sys
import threading
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

from probe import _capture, _tool_ids

_child_status: list[object] = []
# Held by a thread that is within `undisturbed`, and by the one that hands over after a SIGTERM.
_busy = threading.RLock()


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


@functools.cache
def follow_signal_handlers() -> None:
    """Keeps probe's signal handlers in front of those that the job installs from now on.

    probe's are installed in C++, where `signal.getsignal` does not see them, and `signal.signal`
    would replace them. That function looks up `_signal.signal` at each call, so wrapping the latter
    also serves a job that has imported the former by name.
    """
    module: Any = importlib.import_module("_signal")
    install = module.signal

    @functools.wraps(install)
    def install_and_renew(*args: Any) -> Any:
        previous = install(*args)
        _capture.renew_signal_handlers()
        return previous

    module.signal = install_and_renew


def at_sigterm(action: Callable[[bool], None]) -> None:
    """Has a thread of probe's call `action(fatal)` before a SIGTERM is passed on to the job.

    With `fatal` the process then dies. There is one such action, and it is the monitor's.
    """

    def hand_over(fatal: bool) -> bool:
        _capture.forbid_pause(True)  # This is the thread that the signal waits for.
        with _busy:
            action(fatal)
        return True

    _capture.set_sigterm_hand_over(hand_over)


@contextlib.contextmanager
def undisturbed() -> Iterator[None]:
    """Lets the body finish before a SIGTERM's action runs, and before this thread is paused."""
    outer = _capture.forbid_pause(True)
    try:
        with _busy:
            yield
    finally:
        _capture.forbid_pause(outer)
        _capture.await_sigterm()
