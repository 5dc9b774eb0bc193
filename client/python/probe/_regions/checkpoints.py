"""Records what a reentrant checkpoint gave, beside what its recomputation gives.

Each recomputed operator is held against its original in client/capture/recomputation.h. That
cannot see one that is missing or new, since torch picks other kernels once gradients are on.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch

from probe import _capture
from probe._capture import Memory, Region, Value
from probe._regions.function_arguments import special_kind
from probe._regions.program import Part, flatten
from probe._regions.watching import FORWARD, Open, Run, ending, node_of_function


def is_checkpoint(function: Any, args: Sequence[object]) -> bool:
    """Those of torch, Megatron, DeepSpeed and others are all named so, and given what to run."""
    return "Checkpoint" in function.__name__ and any(map(callable, args))


def _differentiated(items: object) -> list[torch.Tensor]:
    tensors = [x for x in flatten(items) if isinstance(x, torch.Tensor)]
    return [x for x in tensors if x.requires_grad and not special_kind([x])]


@dataclasses.dataclass
class _Checkpoint:
    name: str
    memory: Memory
    outputs: list[Value]
    shapes: set[torch.Size]

    def watch_backward(self, run: Run, _: object, context: Any) -> None:
        with _RECOMPUTING.pushed(_Recomputing(self, context._sequence_nr())):
            run()


@dataclasses.dataclass
class _Recomputing:
    """The backward of a checkpoint, which has yet to go back through its recomputation."""

    checkpoint: _Checkpoint | None
    node_number: int


_RECOMPUTING: Open[_Recomputing] = Open()


def watch_forward(run: Run, function: Any) -> None:
    outputs = _differentiated(run())
    if (node := node_of_function(function, outputs)) is None:
        return
    name = "Checkpoint." + function.__name__
    region = Region.begin(name, False, outputs)
    with ending(region):
        if region is not None:
            read = [region.read(output) for output in outputs]
            shapes = {output.shape for output in outputs}
            setattr(node, FORWARD, _Checkpoint(name, region.remember(), read, shapes))


def watch_engine(run: Run, outputs: object = (), *_: Any, **__: Any) -> None:
    """For the start of any backward pass."""
    recomputing = _RECOMPUTING.innermost
    if recomputing is None or (checkpoint := recomputing.checkpoint) is None:
        return
    recomputing.checkpoint = None
    again = [x for x in _differentiated(outputs) if x.shape in checkpoint.shapes]
    if not again or _capture.recomputation_differed(recomputing.node_number):
        return
    region = Region.begin(checkpoint.name, True, ())
    with ending(region):
        if region is not None and region.recall(checkpoint.memory):
            results = [region.read(output) for output in again]
            region.add_part(Part.RECOMPUTED, "", checkpoint.outputs, results)
            region.finish(checkpoint.outputs, results)
