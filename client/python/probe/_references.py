"""References that users write for their own operators and registered APIs."""

import difflib
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from probe import _custom_apis

REGISTRY: dict[str, Callable[..., Any]] = {}
_doubted: set[str] = set()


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


def doubts(prefix: str = "") -> list[str]:
    """One sentence for each reference whose name has `prefix` and looks misspelt, given only once.

    A file of references may serve several programs, so a name that this process does not know is
    doubted only if it knows a similar name, or other operators of that namespace.
    """
    names = sorted(name for name in REGISTRY.keys() - _doubted if name.startswith(prefix))
    if not names:
        return []
    operators = set(torch._C._dispatch_get_all_op_names())
    known = operators | {name.partition(".")[0] for name in operators} | set(_custom_apis.CALLED)
    namespaces = {name.partition("::")[0] for name in operators}
    sentences = []
    for name in names:
        if name in known:
            continue
        candidates = known if "::" in name else _custom_apis.CALLED
        near = difflib.get_close_matches(name, candidates, 1, cutoff=0.8)
        if near or name.partition("::")[0] in namespaces:
            _doubted.add(name)
            sentences.append(
                f"the reference {name!r} is never used, since no operator or registered API has "
                "that name" + (f"; did you mean {near[0]!r}?" if near else "")
            )
    return sentences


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
