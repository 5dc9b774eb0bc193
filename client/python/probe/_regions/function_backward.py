"""Records the backward of a custom autograd function, with what was kept of its forward."""

from __future__ import annotations

import contextlib
import dataclasses
import weakref
from collections.abc import Sequence
from typing import Any

import torch

from probe._capture import Memory, Region, Value
from probe._regions.function_arguments import arrived, checkable, special_kind
from probe._regions.program import Part, communicates, flatten
from probe._regions.watching import Run, ending

COMMUNICATES = "it communicates with other ranks, so its backward is no local derivative"


@dataclasses.dataclass
class Unfollowed:
    """A forward call whose derivative probe cannot take. Its backward is recorded to say so."""

    name: str
    why: str
    by_design: str = ""

    def watch_backward(self, run: Run, *_: object) -> None:
        region = Region.begin(self.name, True, ())
        with ending(region):
            if region is not None:
                self.record(run, region)

    def record(self, run: Run, region: Region) -> None:
        _, listener = _BackwardListener.around(run, region)
        region.add_part(Part.FORWARD, self.why, [], [])
        if by_design := self.by_design or listener.by_design:
            region.add_part(Part.BY_DESIGN, by_design, [], [])
        region.finish([], [region.read(None)])


@dataclasses.dataclass
class RecordedForward:
    """What a backward call needs of its forward call."""

    name: str
    memory: Memory
    encoded: torch.Tensor
    flaw: str
    by_design: str
    doubt: str
    inputs: list[Value]  # Of the program. The function's arguments come first.
    outputs: list[Value]
    shapes: list[torch.Size | None]  # Of the arguments whose gradients are to be checked.
    weights: dict[int, weakref.ref[torch.Tensor]]  # Those of the arguments that are leaves.
    repeats: dict[int, int]
    saved: list[Value]
    differences: list[tuple[list[Value], list[Value]]]

    def watch_backward(self, run: Run, gradients: Sequence[object], context: Any) -> None:
        region = Region.begin(self.name, True, ())
        with ending(region):
            if region is None or not region.recall(self.memory):
                return
            if not self.by_design:
                gradients = [arrived(gradient) for gradient in gradients]
            if kind := special_kind(gradients):
                why = f"its backward is given a {kind}"
                return Unfollowed(self.name, why, self.by_design).record(run, region)
            # A backward may overwrite both the gradients and the saved tensors.
            entering = [region.read(checkable(x)) for x in gradients]
            saved = saved_tensors(context) if self.saved else ()
            for before, tensor in zip(self.saved, saved, strict=False):
                region.add_part(Part.SAVED_TENSOR, "", [before], [region.read(tensor)])
            earlier = {i: _gradient_state(weight()) for i, weight in self.weights.items()}
            returned, listener = _BackwardListener.around(run, region)
            region.forget_readings()
            leaving = list(returned) if isinstance(returned, tuple) else [returned]
            leaving += [None] * (len(self.shapes) - len(leaving))
            for i, weight in self.weights.items():
                # It has delivered that gradient itself.
                if leaving[i] is None and (
                    listener.runs_autograd or earlier[i] != _gradient_state(weight())
                ):
                    leaving[i] = object()
            flaw = self.flaw or listener.by_design
            if not listener.by_design:
                leaving = [arrived(gradient) for gradient in leaving]
            if kind := special_kind(leaving):
                flaw = flaw or f"its backward returns a {kind}"
            leaving = [_as_delivered(*x) for x in zip(leaving, self.shapes, strict=False)]
            for position, first in self.repeats.items():
                leaving[first], leaving[position] = (
                    _sum(leaving[first], leaving[position]),
                    object(),
                )
            results = [region.read(gradient) for gradient in leaving]
            given = [region.read(self.encoded), *self.inputs]
            region.add_part(Part.FORWARD, flaw, given, self.outputs)
            region.add_part(Part.NARROWEST_DTYPE, "", [region.read(listener.narrowest)], [])
            if by_design := listener.by_design or self.by_design:
                region.add_part(Part.BY_DESIGN, by_design, [], [])
            if self.doubt:
                region.add_part(Part.DOUBT, self.doubt, [], [])
            for difference in self.differences:
                region.add_part(Part.DIFFERENCE, "", *difference)
            region.finish(entering, results)


class _BackwardListener:
    def __init__(self) -> None:
        self.by_design = ""
        self.narrowest = torch.float64
        self.runs_autograd = False
        self._task = torch._C._current_graph_task_id()

    @classmethod
    def around(cls, run: Run, region: Region) -> tuple[Any, _BackwardListener]:
        """Runs the backward, and gives what it has returned."""
        listener = cls()
        region.listen(listener.hear)
        try:
            return run(), listener
        finally:
            region.listen(None)

    def hear(self, op: str, after: bool, values: list[Any]) -> None:
        self.runs_autograd |= torch._C._current_graph_task_id() != self._task
        if communicates(op):
            self.by_design = COMMUNICATES
        for value in flatten(values) if after else ():
            if isinstance(value, torch.Tensor) and value.is_floating_point():
                self.narrowest = max(self.narrowest, value.dtype, key=lambda x: torch.finfo(x).eps)


def _gradient_state(weight: torch.Tensor | None) -> tuple[int, int] | None:
    gradient = None if weight is None else weight.grad
    return None if gradient is None else (gradient._cdata, gradient._version)


def _as_delivered(gradient: object, shape: torch.Size | None) -> object:
    """The engine sums a gradient over the dimensions along which its input was broadcast."""
    if shape is None or special_kind([gradient]):
        return object()
    if isinstance(gradient, torch.Tensor) and gradient.shape != shape:
        with contextlib.suppress(RuntimeError):
            return gradient.detach().sum_to_size(shape)
    return gradient


def _sum(a: object, b: object) -> object:
    """Of two gradients of one tensor, as the engine adds them."""
    if isinstance(a, torch.Tensor) and isinstance(b, torch.Tensor):
        return a.detach() + b.detach()
    return b if a is None else a if b is None else object()


def saved_tensors(context: Any) -> Sequence[object]:
    if getattr(context._forward_cls, "clear_saved_tensors_on_access", False):
        return ()
    try:
        return [None if special_kind([tensor]) else tensor for tensor in context.saved_tensors]
    except RuntimeError:  # The backward will be told the same.
        return ()
