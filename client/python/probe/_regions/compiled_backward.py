"""Records the backward call of compiled code, with the derivative of Dynamo's graph."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch

from probe import _capture
from probe._capture import Region, Value
from probe._regions.compiled_call import CALLS, Backend, CompiledCall, read_all
from probe._regions.program import NoProgramError, Part
from probe._regions.signatures import layout_of, unwrapped
from probe._regions.tracing import Trace
from probe._regions.watching import Run, ending

# By the number of an output of the node: which of the graph's it is, and whether it is its base.
Slots = dict[int, tuple[int, bool]]


def differentiated(outputs: Sequence[object], node: object) -> Slots:
    found: Slots = {}
    for position, output in enumerate(outputs):
        if isinstance(output, torch.Tensor) and output.requires_grad:
            for tensor in (output, output._base):
                if tensor is not None and (number := _output_number(tensor, node)) is not None:
                    found.setdefault(number, (position, tensor is not output))
                    break
    return found


def _output_number(tensor: torch.Tensor, node: object) -> int | None:
    maker, number = tensor.grad_fn, tensor.output_nr
    # The new value of an input is an output of the node, which is then copied into that input.
    if maker is not None and type(maker).__name__ == "CopyBackwards":
        maker, number = maker.next_functions[1]
    return number if maker is node else None


class Derivative:
    """How the node's gradients are those of Dynamo's graph. Its methods raise NoProgramError."""

    def __init__(
        self, region: Region, trace: Trace, inputs: list[Value], ends: dict[int, torch.Tensor]
    ) -> None:
        """`inputs` are what was read of the graph's. `ends` are the node's outputs, by number."""
        if not isinstance(trace.backward, torch.Tensor):
            raise NoProgramError(str(trace.backward or "no output of its graph has a gradient"))
        self._trace, self._inputs = trace, inputs
        self.memory = region.remember()
        self._entering = {
            number: [(x.shape, x.dtype, x.device) for x in unwrapped([end])]
            for number, end in ends.items()
        }
        # For each input that requires a gradient, its position among the node's, and its name.
        self._leaving: list[tuple[int, str]] = []

    def find_inputs(self, args: Sequence[object], of_node: Sequence[object]) -> None:
        positions = {id(arg): position for position, arg in enumerate(of_node)}
        for position, arg in enumerate(args):
            if getattr(arg, "requires_grad", False):
                if id(arg) not in positions:
                    raise NoProgramError("some of its inputs that have gradients share memory")
                name = _capture.tensor_name(arg) or f"input {position}"
                self._leaving.append((positions[id(arg)], f"the gradient of {name}"))

    def read_entering(self, region: Region, gradients: Sequence[object]) -> list[Value]:
        if any(x is not None and i not in self._entering for i, x in enumerate(gradients)):
            raise NoProgramError("a gradient enters it that is not of an output of Dynamo's graph")
        entering = []
        for (number, parts), layout in zip(
            self._entering.items(), self._trace.entering, strict=True
        ):
            if (gradient := gradients[number]) is None:
                entering += [
                    torch.zeros((), dtype=dtype, device=device).expand(shape)
                    for shape, dtype, device in parts
                ]
            else:
                entering += _unwrapped_as(gradient, layout)
        return read_all(region, entering)

    def add_part(
        self, region: Region, entering: list[Value], leaving: Sequence[object]
    ) -> list[Value]:
        """Returns the gradients that leave."""
        trace = self._trace
        results = [
            region.read(part, name)
            for (position, name), layout in zip(self._leaving, trace.leaving, strict=True)
            for part in _unwrapped_as(leaving[position], layout)
        ]
        constants = read_all(region, trace.backward_constants)
        given = [region.read(trace.backward), *self._inputs, *constants, *entering]
        region.add_part(Part.DYNAMO_GRAPH, "", given, results)
        return results


def _unwrapped_as(gradient: object, layout: object) -> list[Any]:
    if gradient is not None and layout is not None and layout_of(gradient) != layout:
        raise NoProgramError("one of its gradients is placed on the ranks otherwise than in eager")
    return unwrapped([gradient])


@dataclasses.dataclass
class CompiledForward:
    """What a backward call needs of its forward call."""

    name: str
    backend: Backend
    derivative: Derivative | str | None  # Or why there is none. None if that call was left out.

    def watch_backward(self, run: Run, gradients: Sequence[object], _: object) -> None:
        region = Region.begin(self.name, True, gradients)
        with ending(region), CALLS.pushed(CompiledCall(region)) as call:
            if region is None:
                self.backend.run(run, None)
                return
            derivative, entering, results = self.derivative, [], []
            if isinstance(derivative, Derivative) and not region.recall(derivative.memory):
                derivative = None
            try:
                if isinstance(derivative, Derivative):
                    entering = derivative.read_entering(region, gradients)
            except NoProgramError as error:
                derivative = str(error)
            leaving = self.backend.run(run, region)
            try:
                if isinstance(derivative, Derivative):
                    results = derivative.add_part(region, entering, leaving)
            except NoProgramError as error:
                derivative = str(error)
            if isinstance(derivative, str):
                region.add_part(Part.DYNAMO_GRAPH, derivative, [], [])
            if call.arguments is not None or (derivative and self.backend is Backend.OTHER):
                call.finish(entering, results)
