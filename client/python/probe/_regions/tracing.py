"""Finds the operators that Dynamo's graph runs eagerly, and those of its backward pass.

The graph is run on fake tensors, so nothing is computed and no state changes. It goes through none
of the compiler's own stages, which is what makes it a reference for them.
"""

from __future__ import annotations

import bisect
import concurrent.futures
import contextlib
import dataclasses
import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensorMode

from probe import _capture
from probe._regions import graph_text, intent, program
from probe._regions.dynamo_graph import DynamoGraph, Step
from probe._regions.forward_tape import communicates
from probe._regions.program import Location, Node, NoProgramError, Value
from probe._regions.tape import Recorder, Tape

aten, prims = torch.ops.aten, torch.ops.prims


class Shape(NamedTuple):
    """All that a trace depends on of one tensor."""

    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device
    requires_grad: bool
    number: float | None  # Its value, if it stands for a Python number.


class Signature(NamedTuple):
    """All that a trace depends on."""

    inputs: tuple[object, ...]  # A Shape for each tensor.
    with_gradients: bool
    autocast: tuple[tuple[str, torch.dtype], ...]
    # The outputs that get a gradient from outside, and for each whether it is its base that does.
    differentiated: tuple[tuple[int, bool], ...] = ()


def signature_of(graph: DynamoGraph, args: Sequence[object]) -> Signature:
    """Must be taken before the graph runs. Raises NoProgramError."""
    inputs: list[object] = []
    for position, arg in enumerate(args):
        if type(arg) in (torch.Tensor, torch.nn.Parameter):
            assert isinstance(arg, torch.Tensor)
            is_number = position in graph.numbers and arg.is_cpu and arg.dim() == 0
            layout = (tuple(arg.shape), arg.stride(), arg.dtype, arg.device)
            inputs.append(Shape(*layout, arg.requires_grad, arg.item() if is_number else None))
        elif isinstance(arg, int | float):
            inputs.append(arg)
        else:
            raise NoProgramError(f"one of its inputs is a {type(arg).__name__}")
    devices = {shape.device.type for shape in inputs if isinstance(shape, Shape)} | {"cpu"}
    autocast = tuple(
        (device, torch.get_autocast_dtype(device))
        for device in sorted(devices)
        if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
    )
    return Signature(tuple(inputs), torch.is_grad_enabled(), autocast)


@dataclasses.dataclass
class Trace:
    # The inputs of `forward` are the graph's and then `constants`. Its outputs are the graph's and
    # then the inputs at the positions `written`.
    forward: torch.Tensor
    constants: list[torch.Tensor]
    written: list[int]
    # The same program before it was encoded, without the outputs for `written`.
    inputs: list[Value]
    nodes: list[Node]
    outputs: list[object]
    # The inputs of `backward` are the graph's, `backward_constants` and then the gradients of the
    # differentiated outputs. Its outputs are the gradients of the inputs that require one.
    backward: torch.Tensor | NoProgramError | None = None
    backward_constants: list[torch.Tensor] = dataclasses.field(default_factory=list)


class _Tracer(Recorder):
    def __init__(self, draws_like_inductor: bool) -> None:
        self.constants: list[torch.Tensor] = []
        super().__init__(Tape(self.constants.append))
        self._draws_like_inductor = draws_like_inductor
        self._seeds: Node | None = None
        self._draws = 0
        # Where the autograd nodes from each sequence number on were made.
        self._first_numbers: list[int] = []
        self._locations: list[Location] = []

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if (node := torch._C._current_autograd_node()) is not None:
            place = bisect.bisect_right(self._first_numbers, node._sequence_nr()) - 1
            self.tape.location = self._locations[max(place, 0)]
        packet = func.overloadpacket
        draws = (aten.rand, aten.rand_like, aten.randn, aten.randn_like, aten.randint)
        is_dropout = packet is aten.native_dropout and args[2] and 0 < args[1] < 1
        if not self._draws_like_inductor or not (is_dropout or packet in draws):
            return super().__torch_dispatch__(func, types, args, kwargs)
        results = func(*args, **(kwargs or {}))
        first = program.flatten(results)[0]
        if is_dropout:
            self._drop_out(self.tape.value_of(args[0]), args[1], results)
        elif packet is aten.randint:
            low, high = args[:2] if len(args) > 2 else (0, args[0])
            self._convert(self._draw(prims.inductor_randint, first, low=low, high=high), first)
        else:
            mode = "randn" if packet in (aten.randn, aten.randn_like) else "rand"
            self._convert(self._draw(prims.inductor_random, first, mode=mode), first)
        return results

    def _draw(self, packet: Any, like: torch.Tensor, **kwargs: Any) -> Value:
        """Inductor numbers the draws of a graph in their order, and has a seed for each."""
        if self._seeds is None:
            self._seeds = graph_text.seeds_node(0, self.tape.location)
            self.tape.nodes.append(self._seeds)
        seeds = self._seeds.result(0, torch.int64)
        seed = self.tape.emit(prims.inductor_lookup_seed.default, torch.int64, seeds, self._draws)
        self._draws += 1
        self._seeds.arguments = graph_text.seeds_node(self._draws, Location()).arguments
        dtype = torch.float32 if packet is prims.inductor_random else torch.int64
        return self.tape.emit(packet.default, dtype, size=list(like.shape), seed=seed, **kwargs)

    def _convert(self, value: Value, result: torch.Tensor) -> None:
        self.tape.assign(
            result, self.tape.emit(aten._to_copy.default, result.dtype, value, dtype=result.dtype)
        )

    def _drop_out(self, source: Value, rate: float, results: Sequence[torch.Tensor]) -> None:
        output, mask = results
        drawn = self._draw(prims.inductor_random, mask, mode="rand")
        drawn = self.tape.emit(aten._to_copy.default, output.dtype, drawn, dtype=output.dtype)
        kept = self.tape.emit(aten.gt.Scalar, torch.bool, drawn, rate)
        scaled = self.tape.emit(
            aten.native_dropout_backward.default, output.dtype, source, kept, 1 / (1 - rate)
        )
        self.tape.assign(mask, kept)
        self.tape.assign(output, scaled)

    def call(self, step: Step, args: list[Any], kwargs: dict[str, Any]) -> Any:
        self.tape.location = step.location
        self._first_numbers.append(torch._C._autograd._get_sequence_nr())
        self._locations.append(step.location)
        if step.kind == "call_method":
            return getattr(args[0], step.target)(*args[1:], **kwargs)
        if isinstance(step.target, DynamoGraph):
            return step.target.run(args, self.call)
        if isinstance(step.target, torch._ops.HigherOrderOperator):
            return self._call_higher_order(step.target, args, kwargs)
        return step.target(*args, **kwargs)

    def _callable(self, item: Any) -> Any:
        if isinstance(item, DynamoGraph):
            return lambda *args: item.run(list(args), self.call)
        return item

    def _call_higher_order(self, operator: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        match operator.name():
            case "tag_activation_checkpoint" | "wrap_activation_checkpoint" | "wrap":
                return args[0].run(args[1:], self.call)
            case "invoke_subgraph":
                return args[0].run(program.flatten(args[2:]), self.call)
            case "autograd_function_apply":
                return self._call_custom_function(operator, args, kwargs)
            case "flex_attention":
                from torch._higher_order_ops.flex_attention import math_attention  # noqa: PLC0415

                return math_attention(*torch.fx.node.map_aggregate(args, self._callable), **kwargs)
        raise NoProgramError(f"it calls {operator.name()}, which has no operators")

    def _call_custom_function(self, operator: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        """Its backward must be the derivative of its forward, unless it differs by design."""
        forward, backward, *given = args
        first = len(self.tape.nodes)
        sources = {self.tape.value_of(x) for x in given if getattr(x, "requires_grad", False)}
        outputs = operator(forward.module, backward.module, *given, **kwargs)
        nodes = self.tape.nodes[first:]
        ends = [x for x in program.flatten(outputs) if getattr(x, "requires_grad", False)]
        plain = not any(
            node.written or node.random or node.op.startswith("aten::detach") for node in nodes
        ) and all(node.op.startswith("aten::") for node in nodes)
        if not ends or not plain or intent.differs(nodes, sources, self.tape.value_of(ends)):
            return outputs
        if any(step.kind == "call_function" and _communicates(step) for step in backward.steps):
            return outputs

        def with_gradients(step: Step, args: list[Any], kwargs: dict[str, Any]) -> Any:
            turns_them_off = step.target is torch._C._set_grad_enabled
            return None if turns_them_off else self.call(step, args, kwargs)

        # An older torch passes the context first.
        context = [None] * (forward.inputs - len(given))
        again = forward.run(context + given, with_gradients)[0]
        pairs = zip(program.flatten(outputs), program.flatten(again), strict=True)
        alike = all(
            getattr(a, "requires_grad", 0) == getattr(b, "requires_grad", 0) for a, b in pairs
        )
        return again if alike else outputs


def _communicates(step: Step) -> bool:
    """Dynamo's graph has a collective as an operator, or as a function of torch.distributed."""
    name = getattr(step.target, "_qualified_op_name", None) or getattr(step.target, "_name", "")
    module = getattr(step.target, "__module__", None) or ""
    return communicates(name) or module.startswith("torch.distributed.")


def _fake(mode: FakeTensorMode, shape: object) -> object:
    if not isinstance(shape, Shape):
        return shape
    if shape.number is not None:
        real = torch.tensor(shape.number, dtype=shape.dtype)
        return mode.fake_tensor_converter.from_real_tensor(mode, real, make_constant=True)
    with mode:
        fake = torch.empty_strided(
            shape.sizes, shape.strides, dtype=shape.dtype, device=shape.device
        )
    return fake.requires_grad_(shape.requires_grad)


def _trace_backward(
    tracer: _Tracer, trace: Trace, inputs: list[Any], ends: list[torch.Tensor]
) -> None:
    tape = tracer.tape
    incoming = [torch.empty(end.shape, dtype=end.dtype, device=end.device) for end in ends]
    declared = [tape.declare(gradient) for gradient in incoming]
    sources = [x for x in inputs if getattr(x, "requires_grad", False)]
    with tracer, torch.autograd.set_multithreading_enabled(False):
        gradients = torch.autograd.grad(ends, sources, incoming, allow_unused=True)
    outputs = tape.value_of(gradients)
    others = [value for value in tape.inputs if value not in declared]
    trace.backward = program.encode(others + declared, tape.nodes, outputs)
    trace.backward_constants = list(tracer.constants)


def _trace(graph: DynamoGraph, signature: Signature, draws_like_inductor: bool) -> Trace:
    mode = FakeTensorMode(allow_non_fake_inputs=True)
    inputs = [_fake(mode, shape) for shape in signature.inputs]
    tracer = _Tracer(draws_like_inductor)
    tape = tracer.tape
    for item in inputs:
        tape.declare(item)
    with contextlib.ExitStack() as stack:
        # The Python dispatcher gives dropout and batch normalisation the forms that get compiled.
        for context in (mode, enable_python_dispatcher()):
            stack.enter_context(context)
        stack.enter_context(torch.set_grad_enabled(signature.with_gradients))
        for device, dtype in signature.autocast:
            stack.enter_context(torch.autocast(device, dtype, cache_enabled=False))
        with tracer:
            results = program.flatten(graph.run(inputs, tracer.call))
        outputs = tape.value_of(results)
        if tape.flaw:
            raise NoProgramError(tape.flaw)
        written = program.written_inputs(tape.inputs[: len(inputs)], tape.nodes)
        all_outputs = outputs + [tape.inputs[position] for position in written]
        encoded = program.encode(tape.inputs, tape.nodes, all_outputs)
        constants = list(tracer.constants)
        trace = Trace(encoded, constants, written, list(tape.inputs), list(tape.nodes), outputs)
        if signature.differentiated:
            ends = [
                results[i]._base if base else results[i] for i, base in signature.differentiated
            ]
            try:
                _trace_backward(tracer, trace, inputs, ends)
            except Exception as error:
                trace.backward = failure(error)
    return trace


def failure(error: Exception) -> NoProgramError:
    if isinstance(error, NoProgramError):
        return NoProgramError(str(error))  # Without the frames of its traceback.
    first_line = str(error).strip().partition("\n")[0]
    return NoProgramError(f"probe could not follow it ({type(error).__name__}: {first_line})")


def _quietly(work: Callable[[], Trace]) -> Trace | NoProgramError:
    found: list[Trace | NoProgramError] = []

    def attempt() -> None:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                found.append(work())
        except Exception as error:
            found.append(failure(error))

    _capture.unobserved(attempt)
    return found[0]


def trace(
    graph: DynamoGraph, signature: Signature, draws_like_inductor: bool
) -> Trace | NoProgramError:
    """It runs on a thread of its own, which has none of the job's modes, hooks or flags."""
    with concurrent.futures.ThreadPoolExecutor(1, "probe-tracing") as thread:
        work = functools.partial(_trace, graph, signature, draws_like_inductor)
        return thread.submit(_quietly, work).result()
