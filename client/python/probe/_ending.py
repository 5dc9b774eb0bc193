"""Learns when, and how well, the process ends."""

import atexit
import contextlib
import enum
import functools
import importlib
import multiprocessing.process
import multiprocessing.util
import os
import sys
import threading
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

from probe import _capture


class Stage(enum.IntEnum):
    """The order in which probe's parts end. Each hands over what it holds to the next."""

    MONITORS = 0
    CAPTURE = 1
    CONNECTIONS = 2


# Those ids of sys.monitoring that no debugger, profiler or coverage tool has.
_SPARE_TOOL_IDS = (4, 3, 5)
# What is still to be run at exit, by process. A forked child runs none of its parent's.
_actions: dict[int, list[tuple[Stage, Callable[[], None]]]] = {}
_child_status: list[object] = []
# Held by a thread that is within `undisturbed`, and by the one that hands over after a SIGTERM.
_busy = threading.RLock()


def _note_status(_code: CodeType, _offset: int, status: object) -> None:
    _child_status.append(status)


@functools.cache
def _watch_child_status() -> None:
    """multiprocessing handles a child's exception itself, and leaves only an exit status."""
    if sys.version_info < (3, 12):
        return  # There the child is finalized while its exception is still in flight.
    monitoring = sys.monitoring
    tool = next((tool for tool in _SPARE_TOOL_IDS if monitoring.get_tool(tool) is None), None)
    if tool is not None:
        monitoring.use_tool_id(tool, "probe")
        monitoring.register_callback(tool, monitoring.events.PY_RETURN, _note_status)
        code = vars(multiprocessing.process.BaseProcess)["_bootstrap"].__code__
        monitoring.set_local_events(tool, code, monitoring.events.PY_RETURN)


def _run_actions() -> None:
    actions = _actions.get(os.getpid())
    while actions:  # An action may add another.
        actions.sort(key=lambda entry: entry[0])
        actions.pop(0)[1]()


def at_exit(stage: Stage, action: Callable[[], None]) -> None:
    """Runs `action` once, as this process ends, even if an earlier action has raised."""
    _actions.setdefault(os.getpid(), []).append((stage, action))
    atexit.register(_run_actions)
    if multiprocessing.parent_process() is not None:
        _watch_child_status()
        # A child may leave without running atexit.
        multiprocessing.util.Finalize(None, _run_actions, exitpriority=0)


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
