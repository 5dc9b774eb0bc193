"""Records the backward of each custom autograd function, with the operators of its forward."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from probe import _capture
from probe._capture import Memory, Region, Value
from probe._regions import compiled, differences, intent, program
from probe._regions.forward_tape import OUTSIDE, ForwardTape, call_node, communicates
from probe._regions.program import Part, flatten
from probe._regions.watching import FORWARD, OPEN, Run, ending, pushed

_COMMUNICATES = "it communicates with other ranks, so its backward is no local derivative"


@dataclasses.dataclass
class _Api:
    """A call of a registered API, which may be no more than a call of one custom function."""

    name: str
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    # That function's forward and its outputs, and the forward as one call of the API.
    candidate: tuple[_Forward, list[Any], torch.Tensor] | None = None


class _Apis(threading.local):
    def __init__(self) -> None:
        self.open: list[_Api] = []


_apis = _Apis()


@contextlib.contextmanager
def registered_api(
    name: str, args: Sequence[Any], kwargs: Mapping[str, Any], results: list[Any]
) -> Iterator[None]:
    """Lends the API's reference to an opaque function in it. The body fills `results`."""
    with pushed(_apis.open, _Api(name, args, kwargs)) as api:
        yield
    if api.candidate is not None:
        forward, outputs, encoded = api.candidate
        if list(map(id, flatten(results))) == list(map(id, outputs)):
            forward.encoded, forward.flaw = encoded, ""


@dataclasses.dataclass
class _Forward:
    """What a backward call needs of its forward call."""

    name: str
    memory: Memory
    encoded: torch.Tensor
    flaw: str
    by_design: str
    inputs: list[Value]  # Of the program. The function's arguments come first.
    outputs: list[Value]
    shapes: list[torch.Size | None]  # Of the arguments whose gradients are to be checked.
    weights: dict[int, weakref.ref[torch.Tensor]]  # Those of the arguments that are leaves.
    saved: list[Value]
    differences: list[tuple[list[Value], list[Value]]]

    def watch_backward(self, run: Run, gradients: Sequence[object], context: Any) -> None:
        region = Region.begin(self.name, True, ())
        with ending(region):
            if region is None or not region.recall(self.memory):
                return
            # A backward may overwrite both the gradients and the saved tensors.
            entering = [region.read(_checkable(x)) for x in gradients]
            for before, tensor in zip(
                self.saved, _saved(context) if self.saved else (), strict=False
            ):
                region.add_part(Part.SAVED_TENSOR, "", [before], [region.read(tensor)])
            if any(_is_subclass(x) for x in gradients):
                return
            listener = _BackwardListener()
            earlier = {i: _gradient_state(weight()) for i, weight in self.weights.items()}
            region.listen(listener.hear)
            try:
                returned = run()
            finally:
                region.listen(None)
            region.forget_readings()
            leaving = list(returned) if isinstance(returned, tuple) else [returned]
            leaving += [None] * (len(self.shapes) - len(leaving))
            for i, weight in self.weights.items():
                # It has delivered that gradient itself.
                if leaving[i] is None and (
                    listener.runs_autograd or earlier[i] != _gradient_state(weight())
                ):
                    leaving[i] = object()
            results = [
                region.read(_as_delivered(*x)) for x in zip(leaving, self.shapes, strict=False)
            ]
            given = [region.read(self.encoded), *self.inputs]
            region.add_part(Part.FORWARD, self.flaw or listener.by_design, given, self.outputs)
            region.add_part(Part.NARROWEST_DTYPE, "", [region.read(listener.narrowest)], [])
            if by_design := listener.by_design or self.by_design:
                region.add_part(Part.BY_DESIGN, by_design, [], [])
            for difference in self.differences:
                region.add_part(Part.DIFFERENCE, "", *difference)
            region.finish(entering, results)


class _BackwardListener:
    def __init__(self) -> None:
        self.by_design = ""
        self.narrowest = torch.float64
        self.runs_autograd = False
        self._task = torch._C._current_graph_task_id()

    def hear(self, op: str, after: bool, values: list[Any]) -> None:
        self.runs_autograd |= torch._C._current_graph_task_id() != self._task
        if communicates(op):
            self.by_design = _COMMUNICATES
        for value in flatten(values) if after else ():
            if isinstance(value, torch.Tensor) and value.is_floating_point():
                self.narrowest = max(self.narrowest, value.dtype, key=lambda x: torch.finfo(x).eps)


def _gradient_state(weight: torch.Tensor | None) -> tuple[int, int] | None:
    gradient = None if weight is None else weight.grad
    return None if gradient is None else (gradient._cdata, gradient._version)


def _is_subclass(item: object) -> bool:
    """Such as a DTensor. The operators of its own tensors are judged, and nothing above them."""
    return isinstance(item, torch.Tensor) and (
        type(item).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
        or item.layout != torch.strided
        or item.is_nested
        or item.is_meta
    )


def _checkable(item: object) -> object:
    """The item, if a reference can be given it."""
    plain = torch.Tensor | int | float | str | torch.dtype | torch.device | None
    return item if all(isinstance(leaf, plain) for leaf in flatten(item)) else None


def _as_delivered(gradient: object, shape: torch.Size | None) -> object:
    """The engine sums a gradient over the dimensions along which its input was broadcast."""
    if shape is None or _is_subclass(gradient):
        return object()
    if isinstance(gradient, torch.Tensor) and gradient.shape != shape:
        with contextlib.suppress(RuntimeError):
            return gradient.detach().sum_to_size(shape)
    return gradient


def _saved(context: Any) -> Sequence[object]:
    if getattr(context._forward_cls, "clear_saved_tensors_on_access", False):
        return ()
    try:
        return [None if _is_subclass(tensor) else tensor for tensor in context.saved_tensors]
    except RuntimeError:  # The backward will be told the same.
        return ()


def _in_order(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    """The arguments as the backward gives their gradients."""
    if not kwargs:
        return list(args)
    takes_context = function.setup_context is torch.autograd.Function.setup_context
    bound = inspect.signature(function.forward).bind(*[None] * takes_context, *args, **kwargs)
    bound.apply_defaults()
    return list(bound.args[takes_context:])


def _may_be_opaque(tape: ForwardTape) -> bool:
    return bool(tape.flaw) or any(
        not node.op.startswith("aten::")
        or node.random
        or _capture.has_fact(node.op, _capture.Fact.ALLOCATES)
        for node in tape.nodes
    )


def _record_forward(
    run: Run, function: Any, args: list[Any], region: Region, name: str, op: str
) -> None:
    """`op` is the custom operator whose autograd kernel the function is, or is empty."""
    tape = ForwardTape(region)
    for arg in args:
        tape.declare(arg)
        role = "parameter" if isinstance(arg, torch.nn.Parameter) else ""
        tape.read.append(region.read(_checkable(arg), role))
    trained = [i for i, arg in enumerate(args) if getattr(arg, "requires_grad", False)]
    sources = {tape.inputs[position] for position in trained}
    places = [tape.known(arg) for arg in args]
    if any(places.count(places[position]) > 1 for position in trained):
        return  # Which of two equal arguments an operator used cannot be told.
    api = _apis.open[-1] if _apis.open else None
    as_api = api and call_node(tape, api.name, api.args, api.kwargs)
    before = differences.Before(args) if _capture.reruns() else None
    hooked = _capture.packs_saved_tensors()
    # That operator's kernel has begun, so nothing is heard. torch passes its own object last.
    whole = op and tape.begin(program.find_operator(op), args[:-1], args[-1].keyword_only_args)
    region.listen(tape.hear)
    try:
        with pushed(OPEN.tapes, tape):
            returned = run()
    finally:
        region.listen(None)
    outputs = list(returned) if isinstance(returned, tuple) else [returned]
    if whole:
        tape.end(whole, outputs)
    ends = [x if getattr(x, "requires_grad", False) else None for x in outputs]
    # Where it has written to a view, the node of its output is one of torch's around its own.
    nodes = [tape.context, *(end.grad_fn for end in ends if end is not None)]
    node = next((x for x in nodes if getattr(x, "_forward_cls", None) is function), None)
    if node is None or any(map(_is_subclass, ends)):
        return
    values = [tape.known(end) for end in ends]
    if any(end is not None and value is None for end, value in zip(ends, values, strict=True)):
        tape.flaw = tape.flaw or OUTSIDE
    known = [value for value in values if value is not None]
    by_design = _COMMUNICATES if tape.communicates else intent.differs(tape.nodes, sources, known)
    by_design = intent.KNOWN.get(f"{function.__module__}.{function.__name__}", by_design)
    # Megatron adds a weight's gradient to `main_grad`, and returns a stand-in.
    checked = [position for position in trained if not hasattr(args[position], "main_grad")]
    opaque = _may_be_opaque(tape) and not tape.communicates
    region.forget_readings()
    measured = before.take(region, function, checked, ends) if before and opaque else []
    forward = _Forward(
        name=name,
        encoded=program.encode(tape.inputs, tape.nodes, values),
        flaw=_COMMUNICATES if tape.communicates else tape.flaw,
        by_design=by_design,
        inputs=tape.read,
        outputs=[region.read(x if isinstance(x, torch.Tensor) else None) for x in outputs],
        shapes=[arg.shape if i in checked else None for i, arg in enumerate(args)],
        weights={i: weakref.ref(args[i]) for i in checked if args[i].is_leaf},
        # Hooks may recompute a saved tensor, or fetch it, when it is asked for.
        saved=[] if hooked else [region.read(tensor) for tensor in _saved(node)],
        differences=measured,
        memory=region.remember(),
    )
    setattr(node, FORWARD, forward)
    if api and as_api and opaque and sources <= set(as_api.operands()):
        results = [end is not None and as_api.result(i, end.dtype) for i, end in enumerate(ends)]
        api.candidate = forward, outputs, program.encode(tape.inputs, [as_api], results)


def watch_apply(run: Run, function: Any, *args: Any, **kwargs: Any) -> None:
    """For Function.apply."""
    if not Region.wanted():
        return
    if hasattr(function, "_aot_id"):
        return None if _capture.running_custom_operator() else compiled.note_apply(args, run())
    # Checkpointing's backward is autograd's own, and its recomputation has a check of its own.
    if not torch.is_grad_enabled() or "Checkpoint" in function.__name__:
        return
    given = _in_order(function, args, kwargs)
    if (
        not any(getattr(arg, "requires_grad", False) for arg in given)
        or any(map(_is_subclass, given))
        or torch._C._are_functorch_transforms_active()
    ):
        return
    op = _capture.running_custom_operator()
    if op and not hasattr(given[-1], "keyword_only_args"):
        return  # It is some function inside the kernel, or that of an operator with lists.
    name = "Autograd." + (op.replace("::", ".") or function.__name__)
    region = Region.begin(name, False, given)
    with ending(region):
        if region is not None:
            _record_forward(run, function, given, region, name, op)


def watch_mark_dirty(run: Run, context: Any, *_: Any) -> None:
    if OPEN.tapes and OPEN.tapes[-1].context is None:
        OPEN.tapes[-1].context = context


def watch_backward(run: Run, context: Any, *gradients: Any) -> None:
    """For BackwardCFunction.apply, and for `apply_boxed`, which gets the gradients as one list."""
    forward = vars(context).get(FORWARD)
    if forward is None or not Region.wanted():
        return
    given = gradients[0] if len(gradients) == 1 and isinstance(gradients[0], list) else gradients
    if isinstance(forward, _Forward):
        forward.watch_backward(run, given, context)
    else:
        forward.watch_backward(run, given)
