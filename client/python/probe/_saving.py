"""PrecisionDebugger.save: the values that a job picks out, and their gradients."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.parameter import is_lazy

from probe import _capture
from probe._session import Session, warn

_MAX_DEPTH = 12


def _map_leaves(value: Any, change: Callable[[Any], Any], depth: int = 0) -> Any:
    if depth > _MAX_DEPTH:
        raise TypeError(f"it is nested more than {_MAX_DEPTH} deep")
    if isinstance(value, list | tuple):
        return [_map_leaves(item, change, depth + 1) for item in value]
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {key: _map_leaves(item, change, depth + 1) for key, item in value.items()}
    if isinstance(value, torch.Tensor | int | float | str | None):
        return change(value)
    raise TypeError(f"it holds a {type(value).__name__}")


def _save_gradient(name: str, index: int, places: Any, place: int, gradient: torch.Tensor) -> None:
    filled = _map_leaves(places, lambda number: gradient if number == place else None)
    _capture.save(name, index, filled, True)


def save(session: Session, value: object, name: str, with_gradient: bool) -> None:
    if not session.settings["saves"] or torch.compiler.is_compiling() or not session.joins_step():
        return
    leaves: list[Any] = []

    def number(leaf: Any) -> int:
        leaves.append(leaf)
        return len(leaves)

    try:
        if not isinstance(name, str) or not name.isprintable() or not name:
            raise TypeError("its name must be a string of printable characters")
        places = _map_leaves(value, number)
    except TypeError as error:
        warn(f"save() leaves out {name!r}: {error}")
        return
    index = _capture.save(name, None, value, False)
    if not with_gradient:
        return
    _capture.save(name, index, _map_leaves(places, lambda _: None), True)
    for place, leaf in enumerate(leaves, 1):
        if isinstance(leaf, torch.Tensor) and leaf.requires_grad and not is_lazy(leaf):
            hook = leaf.register_hook(functools.partial(_save_gradient, name, index, places, place))
            session.at_end_of_step.append(hook.remove)
