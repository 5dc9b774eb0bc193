"""References that users write for their own operators and registered APIs."""

from collections.abc import Callable
from typing import Any, TypeVar

REGISTRY: dict[str, Callable[..., Any]] = {}


F = TypeVar("F", bound=Callable[..., Any])


def reference(name: str) -> Callable[[F], F]:
    """Makes the decorated function the reference for an operator or a registered API.

    `name` is "mylib::fused_op", with or without an overload, or "<api_prefix>.<api>". The function
    gets the call's arguments, with floating tensors as float64 on the CPU, and returns what the
    call returns. It changes in place whatever the call does. It takes effect only in a file that
    the server is told to load.
    """

    def register(function: F) -> F:
        REGISTRY[name] = function
        return function

    return register
