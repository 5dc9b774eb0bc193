"""Takes finite differences of a custom function's forward, where that is opaque."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import torch

from probe._capture import Region, Value
from probe._regions import function_arguments, isolation

# The steps of probe.v1.Part.KIND_DIFFERENCE, in its order.
_MULTIPLES = (1, -1, 2, -2)


def _copy(item: Any, widened: bool = False) -> Any:
    if not isinstance(item, torch.Tensor):
        return item
    narrow = item.dtype in (torch.float16, torch.bfloat16)
    return item.detach().to(torch.float32 if widened and narrow else item.dtype, copy=True)


class Before:
    """A function's arguments and the random state, as they were before its forward ran."""

    def __init__(self, args: Sequence[Any]) -> None:
        self._args = [_copy(arg) for arg in args]
        self._repeats_of = function_arguments.repeats(args)
        self._random = isolation.RandomState(
            {x.device for x in args if isinstance(x, torch.Tensor)}
        )

    def take(
        self, region: Region, function: Any, positions: Sequence[int], ends: Sequence[Any]
    ) -> list[tuple[list[Value], list[Value]]]:
        """One part for each of `positions`. `ends` are the outputs that have gradients, or None."""
        # A difference in 16 bits is too coarse to show much, but a kernel may take nothing else.
        for widened in (True, False):
            with contextlib.suppress(Exception):
                if self._repeats(function, ends, widened):
                    return [self._part(region, function, at, ends, widened) for at in positions]
        return []

    def _forward(self, function: Any, args: list[Any], ends: Sequence[Any]) -> list[Any]:
        with isolation.undone([function.forward, args]), torch.no_grad():
            self._random.restore()
            returned = function.apply(*args)
            outputs = returned if isinstance(returned, tuple) else (returned,)
            pairs = zip(outputs, ends, strict=True)
            return [None if end is None else output.clone() for output, end in pairs]

    def _repeats(self, function: Any, ends: Sequence[Any], widened: bool) -> bool:
        """Whether the forward gives the job's outputs again, to within rounding."""
        outputs = self._forward(function, [_copy(arg, widened) for arg in self._args], ends)
        return all(
            (output - end.detach()).float().norm()
            <= torch.finfo(end.dtype).eps ** 0.5 * end.detach().float().norm()
            for output, end in zip(outputs, ends, strict=True)
            if end is not None
        )

    def _part(
        self, region: Region, function: Any, position: int, ends: Sequence[Any], widened: bool
    ) -> tuple[list[Value], list[Value]]:
        start = _copy(self._args[position], widened)
        generator = torch.Generator().manual_seed(position)
        signs = torch.randint(2, start.shape, generator=generator, device="cpu") * 2 - 1
        # A step in proportion to each element keeps its sign, and so stays within the domain.
        sizes = start.abs() if start.any() else torch.ones_like(start)
        step = sizes * signs.to(start) * (torch.finfo(start.dtype).eps / 2) ** (1 / 3)
        runs = []
        for multiple in _MULTIPLES:
            args = [_copy(arg, widened) for arg in self._args]
            args[position] = start + multiple * step
            for again, first in self._repeats_of.items():
                args[again] = args[first]
            runs.append(region.read(self._forward(function, args, ends)))
        return [region.read(position), region.read(step)], runs
