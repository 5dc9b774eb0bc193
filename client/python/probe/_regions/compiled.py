"""Records each call of a compiled graph, with the programs that it was compiled from.

A forward call is the call of what Inductor's back end gave Dynamo, and a backward call that of its
autograd node. Each runs one of Inductor's graphs, whose inputs and outputs are the call's own.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import torch

from probe import _capture
from probe._capture import Memory, Region, Value
from probe._regions import inductor_graphs, tracing
from probe._regions.dynamo_graph import DynamoGraph
from probe._regions.forward_tape import muted_tapes
from probe._regions.program import NoProgramError, Part, flatten
from probe._regions.tracing import Signature, Trace
from probe._regions.watching import FORWARD, OPEN, Run, ending, pushed

# For each of Dynamo's graphs. With dynamic shapes each new shape has a trace of its own.
_KEPT_TRACES = 16
_UNNAMED = "Compiled.graph"


def _read_all(region: Region, items: Sequence[object]) -> list[Value]:
    return [region.read(x if isinstance(x, torch.Tensor | int | float) else None) for x in items]


class CompiledCall:
    """One forward or backward call. It has no region if a filter or the budget leaves it out."""

    def __init__(self, region: Region | None) -> None:
        self.region = region
        self.arguments: list[Value] | None = None
        self.results: list[Value] = []
        # AOTAutograd's own custom function, if it was called: its arguments and its node.
        self.applied: tuple[Sequence[object], Any] | None = None

    def run_graph(self, run: Run, graph: Any, inputs: list[object]) -> None:
        region = self.region
        followers = [*OPEN.reruns, *([region] if region else [])]
        if region is not None:
            found = region.charged(lambda: inductor_graphs.program_of(graph))
            written = graph.mutated_input_idxs if isinstance(found, Exception) else found.written
            self.arguments = _read_all(region, inputs)
            # The generated code frees its inputs as it goes, and a backward may reuse their memory.
            backward = graph.fx_kwargs.get("is_backward")
            kept = {i: x for i, x in enumerate(inputs) if i in written or not backward}
        for follower in followers:
            follower.take_operators(True)
        try:
            outputs = run()
        finally:
            for follower in followers:
                follower.take_operators(False)
        if region is None or self.arguments is None:
            return
        now = {i: region.read_again(self.arguments[i], x, i in written) for i, x in kept.items()}
        self.results = _read_all(region, flatten(outputs))
        if isinstance(found, Exception):
            return region.add_part(Part.INDUCTOR_GRAPH, str(found), [], [])
        given = [region.read(found.encoded), *self.arguments, *_read_all(region, found.constants)]
        results = self.results + [now[position] for position in found.written]
        region.add_part(Part.INDUCTOR_GRAPH, "", given, results)
        if found.masks:  # From this, `first-nan` knows that they are no overflow.
            self.arguments.append(region.read(-math.inf, "mask"))


def watch_graph(run: Run, graph: Any, inputs: list[object]) -> None:
    """For CompiledFxGraph.__call__."""
    if not Region.wanted():
        return _capture.count_unseen_kernel()
    _capture.note_unseen_kernel()
    if OPEN.compiled_calls and OPEN.compiled_calls[-1].arguments is None:
        return OPEN.compiled_calls[-1].run_graph(run, graph, inputs)
    # Nothing is known of where it came from.
    region = Region.begin(_UNNAMED, bool(graph.fx_kwargs.get("is_backward")), inputs)
    with ending(region), muted_tapes("its forward runs compiled code"):
        call = CompiledCall(region)
        call.run_graph(run, graph, inputs)
        if region is not None:
            region.add_part(Part.DYNAMO_GRAPH, "probe did not see it being compiled", [], [])
            region.finish(call.arguments or [], call.results)


def note_apply(args: Sequence[object], outputs: object) -> None:
    """For the custom function by which AOTAutograd ties the two compiled graphs together."""
    nodes = [getattr(output, "grad_fn", None) for output in flatten(outputs)]
    node = next(
        (x for x in nodes if isinstance(x, torch.autograd.function.BackwardCFunction)), None
    )
    if OPEN.compiled_calls and node is not None:
        OPEN.compiled_calls[-1].applied = (args, node)


@dataclasses.dataclass
class _Derivative:
    """How the node's gradients are those of Dynamo's graph."""

    trace: Trace
    memory: Memory
    inputs: list[Value]
    # For each differentiated output, the position of its gradient among those that enter the node,
    # and what that gradient is like.
    entering: dict[int, tuple[torch.Size, torch.dtype, torch.device]]
    # For each input that requires a gradient, its position among those that leave, and its name.
    leaving: list[tuple[int, str]]


@dataclasses.dataclass
class CompiledForward:
    """What a backward call needs of its forward call."""

    name: str
    derivative: _Derivative | NoProgramError | None  # None if the forward call was left out.

    def watch_backward(self, run: Run, gradients: Sequence[object]) -> None:
        derivative = self.derivative
        region = Region.begin(self.name, True, gradients)
        with ending(region), pushed(OPEN.compiled_calls, CompiledCall(region)) as call:
            entering: list[Value] = []
            if region is not None and isinstance(derivative, _Derivative):
                try:
                    entering = _recall(region, derivative, gradients)
                except NoProgramError as error:
                    derivative = error
            leaving = run()
            if region is None or call.arguments is None:
                return
            if isinstance(derivative, _Derivative):
                trace = derivative.trace
                constants = _read_all(region, trace.backward_constants)
                given = [region.read(trace.backward), *derivative.inputs, *constants, *entering]
                results = [region.read(leaving[i], name) for i, name in derivative.leaving]
                region.add_part(Part.DYNAMO_GRAPH, "", given, results)
            else:
                why = derivative or "its forward call was not captured"
                region.add_part(Part.DYNAMO_GRAPH, str(why), [], [])
            region.finish(call.arguments, call.results)


def _recall(region: Region, derivative: _Derivative, gradients: Sequence[object]) -> list[Value]:
    """Reads the gradients that enter the node."""
    if any(x is not None and i not in derivative.entering for i, x in enumerate(gradients)):
        raise NoProgramError("a gradient enters it that is not of an output of Dynamo's graph")
    if not region.recall(derivative.memory):
        raise NoProgramError("its forward call was not captured")
    entering = []
    for position, (shape, dtype, device) in derivative.entering.items():
        gradient = gradients[position]
        if gradient is None:
            gradient = torch.zeros((), dtype=dtype, device=device).expand(shape)
        entering.append(region.read(gradient))
    return entering


def _differentiated(outputs: Sequence[object], node: object) -> dict[int, tuple[int, bool]]:
    """By the number of the node's output: which of the graph's it is, or is the base of."""
    found: dict[int, tuple[int, bool]] = {}
    for position, output in enumerate(outputs):
        if isinstance(output, torch.Tensor) and output.requires_grad:
            for tensor in (output, output._base):
                if tensor is not None and tensor.grad_fn is node:
                    found.setdefault(tensor.output_nr, (position, tensor is not output))
                    break
    return found


class CompiledFunction:
    """What Inductor's back end has made of one of Dynamo's graphs."""

    def __init__(self, name: str, graph: DynamoGraph, draws_like_inductor: bool) -> None:
        self._name, self._graph = f"Compiled.{name}", graph
        self._draws_like_inductor = draws_like_inductor
        self._traces: dict[Signature, Trace | NoProgramError] = {}

    def _trace(self, signature: Signature) -> Trace | NoProgramError:
        found = self._traces.pop(signature, None) or tracing.trace(
            self._graph, signature, self._draws_like_inductor
        )
        self._traces[signature] = found
        if len(self._traces) > _KEPT_TRACES:
            del self._traces[next(iter(self._traces))]
        return found

    def watch(self, run: Run, *args: object) -> None:
        if not Region.wanted():
            return
        region = Region.begin(self._name, False, args)
        with ending(region), pushed(OPEN.compiled_calls, CompiledCall(region)) as call:
            if region is None:
                with muted_tapes("its forward runs compiled code that was not captured"):
                    run()
                derivative = None
            else:
                derivative = self._record(run, args, call, region)
            if call.applied is not None:
                setattr(call.applied[1], FORWARD, CompiledForward(self._name, derivative))

    def _record(
        self, run: Run, args: Sequence[object], call: CompiledCall, region: Region
    ) -> _Derivative | NoProgramError | None:
        signature: Signature | NoProgramError
        try:
            signature = tracing.signature_of(self._graph, args)
            inputs = _read_all(region, args)
        except NoProgramError as error:
            signature, inputs = tracing.failure(error), []
        taped = [(tape, tape.value_of(args)) for tape in OPEN.tapes]
        with muted_tapes():
            outputs = flatten(run())
        slots = _differentiated(outputs, call.applied[1]) if call.applied else {}
        trace: Trace | NoProgramError
        if isinstance(signature, Signature):
            traced = signature._replace(differentiated=tuple(slots.values()))
            trace = region.charged(lambda: self._trace(traced))
        else:
            trace = signature
        for tape, values in taped:
            tape.add_compiled(trace, values, outputs)
        if isinstance(trace, NoProgramError):
            region.add_part(Part.DYNAMO_GRAPH, str(trace), [], [])
            if call.arguments is not None:
                region.finish(call.arguments, call.results)
            return trace
        results = _read_all(region, outputs)
        written = _read_all(region, [args[position] for position in trace.written])
        given = [region.read(trace.forward), *inputs, *_read_all(region, trace.constants)]
        region.add_part(Part.DYNAMO_GRAPH, "", given, results + written)
        derivative = None
        if call.applied is not None:
            derivative = _derivative(region, trace, args, inputs, call.applied[0], outputs, slots)
        region.finish(
            *((inputs, results) if call.arguments is None else (call.arguments, call.results))
        )
        return derivative


def _derivative(
    region: Region,
    trace: Trace,
    args: Sequence[object],
    inputs: list[Value],
    applied: Sequence[object],
    outputs: Sequence[Any],
    slots: dict[int, tuple[int, bool]],
) -> _Derivative | NoProgramError:
    if not isinstance(trace.backward, torch.Tensor):
        return trace.backward or NoProgramError("no output of Dynamo's graph has a gradient")
    positions = {id(arg): position for position, arg in enumerate(applied)}
    leaving = []
    for position, arg in enumerate(args):
        if getattr(arg, "requires_grad", False):
            if id(arg) not in positions:
                return NoProgramError("some of its inputs that have gradients share memory")
            name = _capture.tensor_name(arg) or f"input {position}"
            leaving.append((positions[id(arg)], f"the gradient of {name}"))
    entering = {}
    for slot, (position, base) in slots.items():
        tensor = outputs[position]._base if base else outputs[position]
        entering[slot] = (tensor.shape, tensor.dtype, tensor.device)
    return _Derivative(trace, region.remember(), inputs, entering, leaving)
