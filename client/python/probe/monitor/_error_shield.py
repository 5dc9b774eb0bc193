"""How the monitor's code, and grad_probe's, runs inside the job: unseen, and unable to end it."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch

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


class ModuleHook:
    """Calls `action(subject, ...)` with what torch gives a hook, if that is for `module`.

    A copy of the module, or a pickle of it, gets one that does nothing. So does compiled code,
    whose graph would otherwise be broken at each module.
    """

    def __init__(
        self,
        shield: ErrorShield | None = None,
        module: torch.nn.Module | None = None,
        action: Callable[..., None] | None = None,
        subject: object = None,
    ) -> None:
        self._shield, self._module, self._action, self._subject = shield, module, action, subject

    def __call__(self, module: torch.nn.Module, *given: Any) -> None:
        if torch.compiler.is_compiling():
            return
        if module is self._module and self._shield and self._action:
            self._shield.run(self._action, self._subject, *given)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return ModuleHook, ()
