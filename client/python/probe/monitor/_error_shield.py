"""How the monitor's code, and grad_probe's, runs inside the job: unseen, and unable to end it."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from probe import _capture
from probe._session import warn
from probe._text import printable

_T = TypeVar("_T")


class ErrorShield:
    """Says each kind of failure once, after `prefix`."""

    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix
        self._said: set[object] = set()

    def run(self, function: Callable[..., _T], *args: Any) -> _T | None:
        """None if it fails. Its operators reach no debugger, mode, autocast or autograd."""
        try:
            return _capture.unseen(function, *args)
        except Exception as error:
            self._report(function, error)
            return None

    def around(self, function: Callable[..., object], *first: Any) -> Callable[..., object]:
        """A callback that is `run` with those first arguments, and then its own."""
        return functools.partial(self.run, function, *first)

    def each(self, function: Callable[..., None], arguments: Iterable[tuple[Any, ...]]) -> None:
        """As `run` with each of them, at less cost."""

        def run_all() -> None:
            for args in arguments:
                try:
                    function(*args)
                except Exception as error:
                    self._report(function, error)

        self.run(run_all)

    def attempt(self, what: str, function: Callable[..., _T], *args: Any) -> _T | None:
        """As `run`, but in the job's own modes. A failure is said to cost `what`."""
        try:
            return function(*args)
        except Exception as error:
            kind = type(error).__name__
            self.warn_once(kind, f"{what} is left out, after {kind}: {first_line(error)}")
            return None

    def _report(self, function: object, error: Exception) -> None:
        kind = type(error).__name__
        self.warn_once(
            (getattr(function, "__qualname__", ""), kind),
            f"the monitor has left something out, after {kind}: {first_line(error)}",
        )

    def warn_once(self, cause: object, text: str) -> None:
        if cause not in self._said:
            self._said.add(cause)
            warn(self._prefix + printable(text))


def first_line(problem: object) -> str:
    return str(problem).partition("\n")[0]
