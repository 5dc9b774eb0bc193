"""Writes down a random operator as the draws that Inductor makes for it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from probe._regions import graph_text
from probe._regions.program import Location, Node, Value
from probe._regions.tape import Recorder

aten, prims = torch.ops.aten, torch.ops.prims
# Which number goes to which element is a convention, so torch's own decomposition decides it.
_DECOMPOSED = (
    *(aten.rand_like, aten.randn_like, aten.randint_like),
    *(aten.exponential, aten.exponential_, aten.bernoulli, aten.bernoulli_),
)


class InductorDraws:
    """Inductor numbers the draws of a graph in their order, and has a seed for each."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._tape = recorder, recorder.tape
        self._seeds: Node | None = None
        self._count = 0

    def trace(self, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Gives the results, or NotImplemented if Inductor leaves it to the dispatcher."""
        packet = func.overloadpacket
        if packet is aten.native_dropout and args[2] and 0 < args[1] < 1:
            with self._recorder:
                kept = torch.rand_like(args[0]) > args[1]
                return aten.native_dropout_backward(args[0], kept, 1 / (1 - args[1])), kept
        if packet in _DECOMPOSED:
            from torch._inductor.decomposition import fast_random_decomps  # noqa: PLC0415

            decomposition = fast_random_decomps().get(func)
            with self._recorder:
                return decomposition(*args, **kwargs) if decomposition else NotImplemented
        if packet not in (aten.rand, aten.randn, aten.randint):
            return NotImplemented
        result = func(*args, **kwargs)
        if packet is aten.randint:
            low, high = args[:2] if len(args) > 2 else (0, args[0])
            drawn = self._draw(prims.inductor_randint, result, low=low, high=high)
        else:
            drawn = self._draw(prims.inductor_random, result, mode=packet.__name__)
        converted = self._tape.emit(aten._to_copy.default, result.dtype, drawn, dtype=result.dtype)
        self._tape.assign(result, converted)
        return result

    def _draw(self, packet: Any, like: torch.Tensor, **kwargs: Any) -> Value:
        tape = self._tape
        if self._seeds is None:
            self._seeds = graph_text.seeds_node(0, tape.location)
            tape.nodes.append(self._seeds)
        seeds = self._seeds.result(0, torch.int64)
        seed = tape.emit(prims.inductor_lookup_seed.default, torch.int64, seeds, self._count)
        self._count += 1
        self._seeds.arguments = graph_text.seeds_node(self._count, Location()).arguments
        dtype = torch.float32 if packet is prims.inductor_random else torch.int64
        size = tape.value_of(list(like.shape))
        return tape.emit(packet.default, dtype, size=size, seed=seed, **kwargs)
