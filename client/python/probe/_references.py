"""References that users write for their own operators and registered APIs."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

REGISTRY: dict[str, Callable[..., Any]] = {}


F = TypeVar("F", bound=Callable[..., Any])


def reference(name: str) -> Callable[[F], F]:
    """Makes the decorated function the reference for an operator or a registered API.

    `name` is "mylib::fused_op", with or without an overload, or "<api_prefix>.<api>". The function
    gets the call's arguments, with floating tensors as float64 on the CPU, and returns what the
    call returns. It changes in place whatever the call does. It takes effect in a file that the
    server is told to load, and for the checks inside the process that defines it.
    """

    def register(function: F) -> F:
        REGISTRY[name] = function
        return function

    return register


def _find(name: str) -> Callable[..., Any] | None:
    without_overload = name.partition(".")[0] if "::" in name else name
    return REGISTRY.get(name) or REGISTRY.get(without_overload)


def exists(name: str) -> bool:
    return _find(name) is not None


def call(name: str, names: list[str], values: list[Any]) -> Any:
    """Passes an operator's arguments in order, so that the reference may name them as it likes."""
    function = _find(name)
    assert function is not None
    parameters = inspect.signature(function).parameters.values()
    keyword_only = {p.name for p in parameters if p.kind is p.KEYWORD_ONLY}
    by_keyword = keyword_only if "::" in name else set(names) - {""}
    arguments = list(zip(names, values, strict=True))
    return function(
        *(value for key, value in arguments if key not in by_keyword),
        **{key: value for key, value in arguments if key in by_keyword},
    )
