"""What a custom autograd function is given, in the form in which probe can follow it."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree

from probe._regions.program import flatten


def in_order(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """The arguments as the backward gives their gradients."""
    if not kwargs:
        return list(args)
    takes_context = function.setup_context is torch.autograd.Function.setup_context
    bound = inspect.signature(function.forward).bind(*[None] * takes_context, *args, **kwargs)
    bound.apply_defaults()
    return list(bound.args[takes_context:])


def of_operator(args: Sequence[Any]) -> tuple[Sequence[Any], Mapping[str, Any]] | None:
    """The call of a custom operator, if these are the arguments of its autograd function.

    torch passes an object of its own last, and a second one if it has flattened lists.
    """
    if hasattr(args[-1], "input_spec"):
        args = _pytree.tree_unflatten(list(args[:-1]), args[-1].input_spec)
    keywords = getattr(args[-1], "keyword_only_args", None)
    return None if keywords is None else (args[:-1], keywords)


def arrived(item: Any) -> Any:
    """Waits for the result of a functional collective, and gives the tensor that it wraps."""
    return item.trigger_wait() if type(item).__name__ == "AsyncCollectiveTensor" else item


def special_kind(items: Sequence[object]) -> str:
    """The kind of the first tensor that no program can take, such as "DTensor"; else empty."""
    for item in items:
        if not isinstance(item, torch.Tensor):
            continue
        if type(item).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            return type(item).__name__
        if item.layout != torch.strided or item.is_nested:
            return "nested tensor" if item.is_nested else "sparse tensor"
    return ""


def checkable(item: object) -> object:
    """The item, if a reference can be given it."""
    plain = torch.Tensor | int | float | str | torch.dtype | torch.device | None
    return item if all(isinstance(leaf, plain) for leaf in flatten(item)) else None


def repeats(args: Sequence[object]) -> dict[int, int]:
    """For each tensor that is given again, the position at which it was first given."""
    first: dict[int, int] = {}
    found = {
        position: first.setdefault(id(arg), position)
        for position, arg in enumerate(args)
        if isinstance(arg, torch.Tensor)
    }
    return {position: earlier for position, earlier in found.items() if position != earlier}
