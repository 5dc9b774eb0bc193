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
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.nn import attention

from probe import _capture
from probe._regions import intent, program
from probe._regions.dynamo_graph import DynamoGraph, Step
from probe._regions.inductor_draws import InductorDraws
from probe._regions.program import Location, Node, NoProgramError, Value, communicates, failure
from probe._regions.signatures import Signature, fake, layout_of, unwrapped
from probe._regions.symbolic_tape import SymbolicTape
from probe._regions.tape import Recorder


@dataclasses.dataclass
class Trace:
    """A tensor subclass counts as the tensors that it is made of."""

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
    # The `layout_of` each gradient that enters and that leaves.
    entering: list[object] = dataclasses.field(default_factory=list)
    leaving: list[object] = dataclasses.field(default_factory=list)


class _Tracer(Recorder):
    def __init__(self, draws_like_inductor: bool) -> None:
        self.constants: list[torch.Tensor] = []
        super().__init__(SymbolicTape(self.constants.append))
        self._draws = InductorDraws(self) if draws_like_inductor else None
        # Where the autograd nodes from each sequence number on were made.
        self._first_numbers: list[int] = []
        self._locations: list[Location] = []

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if any(hasattr(kind, "__tensor_flatten__") for kind in types):
            # DTensor would move the job's own generator on.
            if _capture.has_fact(func.name(), _capture.Fact.ONLY_DRAWS) or "dropout" in func.name():
                raise NoProgramError(f"it calls {func.name()} on a tensor subclass")
            return NotImplemented  # The subclass runs operators on its parts, which come here.
        if (node := torch._C._current_autograd_node()) is not None:
            place = bisect.bisect_right(self._first_numbers, node._sequence_nr()) - 1
            self.tape.location = self._locations[max(place, 0)]
        # Fake tensors' own mode would run some such calls for real.
        if not all(isinstance(x, FakeTensor) for x in program.written_by(func, args, kwargs)):
            raise NoProgramError("it writes to a tensor that is not among its inputs")
        if self._draws is not None and torch.Tag.nondeterministic_seeded in func.tags:
            results = self._draws.trace(func, args, kwargs)
            if results is not NotImplemented:
                return results
        return super().__torch_dispatch__(func, types, args, kwargs)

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
        if step.kind == "call_module":
            raise NoProgramError(f"Dynamo has not looked into its {type(step.target).__name__}")
        return step.target(*args, **kwargs)

    def _callable(self, item: Any) -> Any:
        if isinstance(item, DynamoGraph):
            return lambda *args: item.run(list(args), self.call)
        return item

    def _call_higher_order(self, operator: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        match operator.name():
            case "tag_activation_checkpoint" | "wrap_activation_checkpoint" | "wrap":
                return args[0].run(args[1:], self.call)
            case "register_hook":
                return operator(args[0], self._callable(args[1]), *args[2:])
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
        if intent.doubt(nodes, sources, self.tape.value_of(ends)):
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
    return communicates(str(name)) or module.startswith("torch.distributed.")


class _Activation(torch.autograd.Function):
    """Gives a fake tensor like a leaf, which unlike a leaf may be written in place."""

    @staticmethod
    def forward(_: Any, leaf: torch.Tensor) -> torch.Tensor:
        return leaf.new_empty_strided(leaf.shape, leaf.stride())

    @staticmethod
    def backward(_: Any, *gradients: torch.Tensor) -> torch.Tensor:
        return gradients[0]


def _gradient_like(output: Any) -> Any:
    """As AOTAutograd expects it. That of a DTensor's partial sums is whole on each rank."""
    if hasattr(output, "__coerce_tangent_metadata__"):
        output = output.detach().__coerce_tangent_metadata__()
    return torch.empty_like(output, memory_format=torch.contiguous_format)


def _trace_backward(
    tracer: _Tracer, trace: Trace, inputs: list[Any], ends: list[torch.Tensor]
) -> None:
    tape = tracer.tape
    incoming = [_gradient_like(end) for end in ends]
    declared = [tape.declare(gradient) for gradient in unwrapped(incoming)]
    sources = [x for x in inputs if getattr(x, "requires_grad", False)]
    with tracer, torch.autograd.set_multithreading_enabled(False):
        gradients = torch.autograd.grad(ends, sources, incoming, allow_unused=True)
    outputs = tape.value_of(unwrapped(gradients))
    others = [value for value in tape.inputs if value not in declared]
    trace.backward = program.encode(others + declared, tape.nodes, outputs)
    trace.backward_constants = list(tracer.constants)
    trace.entering, trace.leaving = ([*map(layout_of, x)] for x in (incoming, gradients))


@contextlib.contextmanager
def _global_flags_kept() -> Iterator[None]:
    """A graph may set those that all threads share, and tracing may end before it resets them."""
    deterministic = torch.are_deterministic_algorithms_enabled()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    try:
        with attention.sdpa_kernel(attention._cur_sdpa_kernel_backends()):
            yield
    finally:
        torch._C._set_deterministic_algorithms(deterministic, warn_only=warn_only)


def _trace(graph: DynamoGraph, signature: Signature, draws_like_inductor: bool) -> Trace:
    from torch.fx.experimental.symbolic_shapes import ShapeEnv  # noqa: PLC0415

    mode = FakeTensorMode(allow_non_fake_inputs=True, shape_env=ShapeEnv(), static_shapes=True)
    leaves = [fake(mode, described) for described in signature.inputs]
    tracer = _Tracer(draws_like_inductor)
    tape = tracer.tape
    with contextlib.ExitStack() as stack:
        stack.enter_context(_global_flags_kept())
        # The Python dispatcher gives dropout and batch normalisation the forms that get compiled.
        for context in (mode, enable_python_dispatcher()):
            stack.enter_context(context)
        stack.enter_context(torch.set_grad_enabled(signature.with_gradients))
        inputs = [
            _Activation.apply(x) if i in signature.overwritten else x for i, x in enumerate(leaves)
        ]
        declared = [tape.declare(item) for item in unwrapped(inputs)]
        for device, dtype in signature.autocast:
            stack.enter_context(torch.autocast(device, dtype, cache_enabled=False))
        with tracer:
            results = program.flatten(graph.run(inputs, tracer.call))
        outputs = tape.value_of(unwrapped(results))
        if tape.flaw:
            raise NoProgramError(tape.flaw)
        written = program.written_inputs(declared, tape.nodes)
        all_outputs = outputs + [tape.inputs[position] for position in written]
        encoded = program.encode(tape.inputs, tape.nodes, all_outputs)
        constants = list(tracer.constants)
        trace = Trace(encoded, constants, written, list(tape.inputs), list(tape.nodes), outputs)
        if signature.differentiated:
            results += inputs
            ends = [
                results[i]._base if base else results[i] for i, base in signature.differentiated
            ]
            try:
                _trace_backward(tracer, trace, leaves, ends)
            except Exception as error:
                trace.backward = failure(error)
    return trace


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
