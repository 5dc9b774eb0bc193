"""Describes the inputs of Dynamo's graph, and makes fake ones that are like them."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from probe._regions.dynamo_graph import DynamoGraph
from probe._regions.function_arguments import arrived, special_kind
from probe._regions.program import NoProgramError


class Shape(NamedTuple):
    """All that a trace depends on of one tensor."""

    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device
    requires_grad: bool
    number: float | None  # Its value, if it stands for a Python number.


class Wrapper(NamedTuple):
    """The same of a tensor subclass, such as DTensor, that is made of plain tensors."""

    kind: Any
    parts: tuple[tuple[str, object], ...]
    context: Hashable
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    requires_grad: bool


class Signature(NamedTuple):
    """All that a trace depends on."""

    inputs: tuple[object, ...]  # A Shape or a Wrapper for each tensor.
    with_gradients: bool
    autocast: tuple[tuple[str, torch.dtype], ...]
    # The positions of the inputs that have a gradient, and that the graph writes.
    overwritten: tuple[int, ...] = ()
    # The outputs that get a gradient from outside, and for each whether it is its base that does.
    # The inputs, as the graph leaves them, count as further outputs.
    differentiated: tuple[tuple[int, bool], ...] = ()


def _parts(item: Any) -> list[tuple[str, Any]]:
    return [(name, getattr(item, name)) for name in item.__tensor_flatten__()[0]]


def unwrapped(items: Iterable[object]) -> list[Any]:
    """The items, with the tensors that each subclass is made of in its place."""
    found = []
    for item in map(arrived, items):
        if is_traceable_wrapper_subclass(item):
            found += unwrapped(x for _, x in _parts(item) if isinstance(x, torch.Tensor))
        else:
            found.append(item)
    return found


def layout_of(item: object) -> object:
    """Is equal for two tensors whose unwrapped parts stand for the same elements."""
    item = arrived(item)
    wraps = is_traceable_wrapper_subclass(item)
    return (type(item), getattr(item, "placements", None)) if wraps else None


def _describe(item: Any, is_number: bool = False) -> object:
    requires_grad = getattr(item, "requires_grad", False)
    item = arrived(item)
    if is_traceable_wrapper_subclass(item):
        parts = tuple((name, _describe(part)) for name, part in _parts(item))
        outer: Any = item
        context = outer.__tensor_flatten__()[1]
        return Wrapper(type(item), parts, context, outer.shape, outer.stride(), requires_grad)
    if kind := "list" if isinstance(item, list | tuple) else special_kind([item]):
        raise NoProgramError(f"one of its inputs is a {kind}")
    if not isinstance(item, torch.Tensor):
        return item
    number = item.item() if is_number and item.is_cpu and item.dim() == 0 else None
    return Shape(tuple(item.shape), item.stride(), item.dtype, item.device, requires_grad, number)


def signature_of(graph: DynamoGraph, args: Sequence[object]) -> Signature:
    """Must be taken before the graph runs. Raises NoProgramError."""
    inputs = tuple(_describe(arg, position in graph.numbers) for position, arg in enumerate(args))
    try:
        hash(inputs)
    except TypeError as error:
        raise NoProgramError(f"one of its inputs has an {error}") from None
    devices = {x.device.type for x in unwrapped(args) if isinstance(x, torch.Tensor)} | {"cpu"}
    autocast = tuple(
        (device, torch.get_autocast_dtype(device))
        for device in sorted(devices)
        if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
    )
    return Signature(inputs, torch.is_grad_enabled(), autocast)


def fake(mode: FakeTensorMode, described: object) -> Any:
    if isinstance(described, Wrapper):
        parts = {name: fake(mode, part) for name, part in described.parts}
        with mode:
            made = described.kind.__tensor_unflatten__(
                parts, described.context, described.sizes, described.strides
            )
    elif not isinstance(described, Shape):
        return described
    elif described.number is not None:
        real = torch.tensor(described.number, dtype=described.dtype)
        return mode.fake_tensor_converter.from_real_tensor(mode, real, make_constant=True)
    else:
        with mode:
            made = torch.empty_strided(
                described.sizes, described.strides, dtype=described.dtype, device=described.device
            )
    return made.requires_grad_(described.requires_grad)
