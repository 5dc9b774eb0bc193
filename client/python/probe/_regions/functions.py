"""Watches each custom autograd function, and writes down the operators of its forward."""

from __future__ import annotations

import contextlib
import dataclasses
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from probe import _capture
from probe._capture import Region
from probe._regions import checkpoints, compiled_call, differences, intent, program
from probe._regions.forward_tape import OUTSIDE, TAPES, ForwardTape, call_node
from probe._regions.function_arguments import (
    arrived,
    checkable,
    in_order,
    of_operator,
    repeats,
    special_kind,
)
from probe._regions.function_backward import (
    COMMUNICATES,
    RecordedForward,
    Unfollowed,
    saved_tensors,
)
from probe._regions.program import flatten
from probe._regions.watching import FORWARD, Open, Run, ending, node_of_function

# A forward with this many choices, each of which depends on the one before, is a search.
_ITERATED_CHOICES = 8


@dataclasses.dataclass
class _Api:
    """A call of a registered API, which may be no more than a call of one custom function."""

    name: str
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    # That function's forward and its outputs, and the forward as one call of the API.
    candidate: tuple[RecordedForward, list[Any], torch.Tensor] | None = None


_APIS: Open[_Api] = Open()


@contextlib.contextmanager
def registered_api(
    name: str, args: Sequence[Any], kwargs: Mapping[str, Any], results: list[Any]
) -> Iterator[None]:
    """Lends the API's reference to an opaque function in it. The body fills `results`."""
    with _APIS.pushed(_Api(name, args, kwargs)) as api:
        yield
    if api.candidate is not None:
        forward, outputs, encoded = api.candidate
        if list(map(id, flatten(results))) == list(map(id, outputs)):
            forward.encoded, forward.flaw = encoded, ""


def _may_be_opaque(tape: ForwardTape) -> bool:
    return bool(tape.flaw) or any(
        not node.op.startswith("aten::")
        or node.random
        or _capture.has_fact(node.op, _capture.Fact.ALLOCATES)
        for node in tape.nodes
    )


def _listen_to(run: Run, region: Region, tape: ForwardTape) -> list[Any]:
    """Runs the forward, and gives its outputs."""
    region.listen(tape.hear)
    try:
        with TAPES.pushed(tape):
            returned = run()
    finally:
        region.listen(None)
    return list(returned) if isinstance(returned, tuple) else [returned]


def _note_unfollowed(node: Any, name: str, why: str, tape: ForwardTape) -> None:
    """`tape` has the operators on the tensors that the special ones wrap."""
    by_design = COMMUNICATES if tape.communicates else intent.differs_beneath(tape.nodes)
    if node is not None:
        setattr(node, FORWARD, Unfollowed(name, why, by_design))


def _autocasts(tensor: torch.Tensor) -> bool:
    device = tensor.device.type
    return torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)


def _declare(tape: ForwardTape, region: Region, args: Sequence[Any]) -> None:
    """Makes the arguments the first inputs of the tape."""
    first_at: dict[object, Any] = {}
    for arg in args:
        value = tape.declare(plain := arrived(arg))
        other = first_at.setdefault(tape.known(plain) or value, arg)
        if other is not arg and (other.requires_grad or arg.requires_grad):
            tape.flaw = (
                "two of its arguments share their memory, so its operators could be of either"
            )
            region.forget_readings()
        if getattr(arg, "requires_grad", False) and arg.is_leaf and _autocasts(arg):
            tape.weights.append((arg, value))
        role = "parameter" if isinstance(arg, torch.nn.Parameter) else ""
        tape.read.append(region.read(checkable(plain), role))


def _record_forward(
    run: Run, function: Any, args: list[Any], region: Region, name: str, op: str
) -> None:
    """`op` is the custom operator whose autograd kernel the function is, or is empty."""
    tape = ForwardTape(region)
    _declare(tape, region, args)
    trained = [i for i, arg in enumerate(args) if getattr(arg, "requires_grad", False)]
    sources = {tape.inputs[position] for position in trained}
    api = _APIS.innermost
    as_api = api and call_node(tape, api.name, api.args, api.kwargs)
    before = differences.Before(args) if _capture.reruns() else None
    hooked = _capture.packs_saved_tensors()
    # That operator's kernel has begun, so nothing is heard.
    call = of_operator(args) if op else None
    whole = call and tape.begin(program.find_operator(op), *call)
    outputs = _listen_to(run, region, tape)
    if whole:
        tape.end(whole, outputs)
    ends = [x if getattr(x, "requires_grad", False) else None for x in outputs]
    if (node := node_of_function(function, ends, tape.context)) is None:
        return
    if kind := special_kind(ends):
        return _note_unfollowed(node, name, f"its forward returns a {kind}", tape)
    values = [tape.known(end) for end in ends]
    if any(end is not None and value is None for end, value in zip(ends, values, strict=True)):
        tape.flaw = tape.flaw or OUTSIDE
    known = [value for value in values if value is not None]
    by_design = COMMUNICATES if tape.communicates else intent.differs(tape.nodes, sources, known)
    by_design = intent.KNOWN.get(f"{function.__module__}.{function.__name__}", by_design)
    # Megatron adds a weight's gradient to `main_grad`, and returns a stand-in.
    checked = [position for position in trained if not hasattr(args[position], "main_grad")]
    doubt = intent.doubt(tape.nodes, sources, known)
    if tape.deepest_choice >= _ITERATED_CHOICES:
        doubt = "its forward searches by comparisons, so its steps need not have its derivative"
    opaque = (bool(doubt) or _may_be_opaque(tape)) and not tape.communicates
    region.forget_readings()
    again = repeats(args)
    distinct = [position for position in checked if position not in again]
    measured = before.take(region, function, distinct, ends) if before and opaque else []
    forward = RecordedForward(
        name=name,
        encoded=program.encode(tape.inputs, tape.nodes, values),
        flaw=COMMUNICATES if tape.communicates else tape.flaw,
        by_design=by_design,
        doubt=doubt,
        inputs=tape.read,
        outputs=[region.read(x if isinstance(x, torch.Tensor) else None) for x in outputs],
        shapes=[arg.shape if i in checked else None for i, arg in enumerate(args)],
        weights={i: weakref.ref(args[i]) for i in checked if args[i].is_leaf},
        repeats=again,
        # Hooks may recompute a saved tensor, or fetch it, when it is asked for.
        saved=[] if hooked else [region.read(tensor) for tensor in saved_tensors(node)],
        differences=measured,
        memory=region.remember(),
    )
    setattr(node, FORWARD, forward)
    if api and as_api and opaque and sources <= set(as_api.operands()):
        results = [end is not None and as_api.result(i, end.dtype) for i, end in enumerate(ends)]
        api.candidate = forward, outputs, program.encode(tape.inputs, [as_api], results)


def _known_to_be_unfollowed(function: Any, name: str) -> Unfollowed | None:
    if function.__module__.startswith("torch.distributed."):
        why = "it is torch's own, and moves tensors between ranks or layouts"
        return Unfollowed(name, why, by_design=why)
    if torch._C._are_functorch_transforms_active():
        return Unfollowed(name, "it runs under a transform of torch.func")
    return None


def watch_apply(run: Run, function: Any, *args: Any, **kwargs: Any) -> None:
    """For Function.apply."""
    if not Region.wanted():
        return
    if hasattr(function, "_aot_id"):
        return None if _capture.running_custom_operator() else compiled_call.note_apply(args, run())
    if not torch.is_grad_enabled():
        return
    if checkpoints.is_checkpoint(function, args):
        return checkpoints.watch_forward(run, function)
    given = in_order(function, args, kwargs)
    trained = [arg for arg in given if getattr(arg, "requires_grad", False)]
    op = _capture.running_custom_operator()
    # Inside an operator's kernel, only the function that gives that operator its backward counts.
    if not trained or trained[0].is_meta or (op and of_operator(given) is None):
        return
    name = "Autograd." + (op.replace("::", ".") or function.__name__)
    if (unfollowed := _known_to_be_unfollowed(function, name)) is not None:
        if (node := node_of_function(function, flatten(run()))) is not None:
            setattr(node, FORWARD, unfollowed)
        return
    region = Region.begin(name, False, given)
    with ending(region):
        if region is None:
            return
        if kind := special_kind([arrived(arg) for arg in given]):
            tape = ForwardTape(region, reads=False)
            node = node_of_function(function, _listen_to(run, region, tape), tape.context)
            _note_unfollowed(node, name, f"its forward is given a {kind}", tape)
        else:
            _record_forward(run, function, given, region, name, op)


def watch_taking_out(run: Run, tensor: torch.Tensor, *_: Any, **__: Any) -> None:
    """For Tensor.tolist and Tensor.numpy."""
    for tape in TAPES.items:
        if not tape.muted and (value := tape.known(tensor)) is not None:
            tape.nodes.append(program.Node(intent.TAKES_OUT, [("", value)], tape.location))


def watch_mark_dirty(run: Run, context: Any, *_: Any) -> None:
    if (tape := TAPES.innermost) is not None and tape.context is None:
        tape.context = context


def watch_backward(run: Run, context: Any, *gradients: Any) -> None:
    """For BackwardCFunction.apply, and for `apply_boxed`, which gets the gradients as one list."""
    forward = vars(context).get(FORWARD)
    if forward is None or not Region.wanted():
        return
    given = gradients[0] if len(gradients) == 1 and isinstance(gradients[0], list) else gradients
    forward.watch_backward(run, given, context)
