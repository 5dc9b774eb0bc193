"""The tape of a custom function's forward, which the job itself runs while capture listens."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from probe import _capture
from probe._capture import Region
from probe._regions import program
from probe._regions.program import Node, NoProgramError, communicates, flatten
from probe._regions.tape import Tape
from probe._regions.tracing import Trace
from probe._regions.watching import Open

aten = torch.ops.aten
OUTSIDE = "its forward computes something outside the dispatcher"
TAPES: Open[ForwardTape] = Open()


@functools.cache
def _functional_form(operator: Any) -> Any:
    """The overload that returns what this one writes to `out`. Autograd knows only that one."""
    kept = [(x.name, x.type) for x in operator._schema.arguments if not x.is_out]
    packet = operator.overloadpacket
    for name in packet.overloads():
        if [(x.name, x.type) for x in getattr(packet, name)._schema.arguments] == kept:
            return getattr(packet, name)
    return None


class ForwardTape(Tape):
    """Its nodes can be differentiated: random draws are inputs, and no node has an `out`."""

    def __init__(self, region: Region, reads: bool = True) -> None:
        """Without `reads` it only notes which operators ran."""
        super().__init__(self._read)
        self._reads = reads
        self.read: list[_capture.Value] = []  # What was read for each input.
        self.weights: list[tuple[torch.Tensor, program.Value]] = []  # That autocast may have cast.
        self.communicates = False
        self.muted = False
        # The longest row of choices of which each depends on the one before, as in a bisection.
        self.deepest_choice = 0
        self._choices_behind: dict[program.Value, int] = {}
        self.context: object = None  # The function's node, if it has come by.
        self._region = region
        self._running: tuple[Any, Node] | None = None

    def _read(self, tensor: torch.Tensor) -> None:
        if self._reads:
            self.read.append(self._region.read(tensor))

    def hear(self, op: str, after: bool, values: list[Any]) -> None:
        """The listener for the region."""
        if communicates(op):
            self.communicates = True
        if self.muted or self.communicates or op.startswith("profiler::"):
            return
        if not after:
            operator = program.find_operator(op)
            # torch.from_numpy announces its result in this way.
            if op == "aten::lift_fresh" and not values[0].untyped_storage().resizable():
                self.flaw = self.flaw or OUTSIDE
            self._running = operator, self.begin(operator, values, {})
        elif self._running is not None:
            (operator, node), self._running = self._running, None
            self._add(operator, node, values)

    def _add(self, operator: Any, node: Node, results: list[Any]) -> None:
        arguments = dict(node.arguments)
        outs = [x.name for x in operator._schema.arguments if x.is_out]
        behind = max((self._choices_behind.get(x.base, 0) for x in node.operands()), default=0)
        if node.op == "aten::detach":
            return  # Nothing has a gradient inside a forward, and the result has the same place.
        if node.op == "aten::native_dropout" and arguments["train"] and arguments["p"] < 1:
            mask = self._new_input(results[1])
            operands = [arguments["input"], mask, 1 / (1 - arguments["p"])]
            scale = aten.native_dropout_backward.default
            self.end(program.node_of(scale, operands, {}, node.location), results[0])
        elif node.random and _capture.has_fact(node.op, _capture.Fact.ONLY_DRAWS):
            drawn = self._new_input(results[0], assigned=not node.written)
            for target in node.written:
                self._copy(target, drawn)
        elif self._chooses(node, results):
            chosen = self._new_input(results[-1])
            self._choices_behind[chosen] = behind + 1
            self.deepest_choice = max(self.deepest_choice, behind + 1)
            if len(results) == 2:  # The values at those indices, as of topk.
                self._gather(arguments, chosen, results[0])
        elif outs and (functional := _functional_form(operator)) is not None:
            kept = [value for name, value in node.arguments if name not in outs]
            self.nodes.append(made := program.node_of(functional, kept, {}, node.location))
            for index, (name, result) in enumerate(zip(outs, results, strict=False)):
                value = made.result(index, result.dtype)
                if self.known(result) is None:  # It was given its size by this call.
                    self.assign(result, value)
                else:
                    self._copy(arguments[name], value)
        else:
            self.end(node, results)
            for value in (*node.results.values(), *node.written):
                self._choices_behind[value.base] = behind

    def value_of(self, item: Any) -> Any:
        """Autocast keeps the cast of a weight for its later uses, which then run no operator."""
        if self.weights and isinstance(item, torch.Tensor) and self.known(item) is None:
            for weight, value in self.weights:
                alike = (weight.shape, weight.device) == (item.shape, item.device)
                if (
                    alike
                    and weight.dtype != item.dtype
                    and item.equal(weight.detach().to(item.dtype))
                ):
                    cast = self.emit(aten._to_copy.default, item.dtype, value, dtype=item.dtype)
                    self.assign(item, cast)
                    break
        return super().value_of(item)

    def _chooses(self, node: Node, results: list[Any]) -> bool:
        """Whether it compares rounded values, so that float64 could choose otherwise."""
        last = results[-1] if results else None
        if node.written or not isinstance(last, torch.Tensor) or node.viewed is not None:
            return False
        if last.dtype == torch.bool and len(results) == 1:
            computed = [value for value in node.operands() if value.base not in self.inputs]
            return any(value.dtype and value.dtype.is_floating_point for value in computed)
        picks = (_capture.Fact.ORDERS, _capture.Fact.PICKS_ELEMENT) if len(results) == 2 else ()
        facts = (_capture.Fact.RETURNS_ONLY_INDICES, *picks)
        return last.dim() > 0 and any(_capture.has_fact(node.op, fact) for fact in facts)

    def _gather(
        self, arguments: dict[str, Any], indices: program.Value, values: torch.Tensor
    ) -> None:
        dim, drops_dim = arguments["dim"], not arguments.get("keepdim", True)
        if drops_dim:
            indices = self.emit(aten.unsqueeze.default, torch.int64, indices, dim)
        taken = self.emit(aten.gather.default, values.dtype, arguments["self"], dim, indices)
        self.assign(
            values, self.emit(aten.squeeze.dim, values.dtype, taken, dim) if drops_dim else taken
        )

    def _new_input(self, tensor: torch.Tensor, assigned: bool = True) -> program.Value:
        self._region.forget_readings()
        self._read(tensor)
        self.inputs.append(value := program.Value(tensor.dtype))
        if assigned:
            self.assign(tensor, value)
        return value

    def _copy(self, target: program.Value, source: program.Value) -> None:
        self.emit(aten.copy_.default, target.dtype, target, source)

    def add_compiled(
        self, trace: Trace | NoProgramError, args: Sequence[Any], outputs: Sequence[Any]
    ) -> None:
        """For a compiled graph that has run. `args` has the values of its tensors."""
        if isinstance(trace, NoProgramError):
            self.flaw = self.flaw or "its forward runs compiled code that probe cannot follow"
            return
        given = [*args, *self.value_of(trace.constants)]
        values = dict(zip(trace.inputs, given, strict=True))
        self.splice(trace.nodes, values)
        for tensor, value in zip(outputs, trace.outputs, strict=True):
            if isinstance(value, program.Value):
                self.assign(tensor, values[value])


@contextlib.contextmanager
def muted_tapes(flaw: str = "") -> Iterator[None]:
    """The open tapes take no operator of the body. With a `flaw`, that leaves them incomplete."""
    tapes = [tape for tape in TAPES.items if not tape.muted]
    for tape in tapes:
        tape.muted, tape.flaw = True, tape.flaw or flaw
    try:
        yield
    finally:
        for tape in tapes:
            tape.muted = False


def call_node(tape: Tape, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Node:
    """A call of something that only a user's reference gives a meaning. It may write anything."""
    named = [*(("", arg) for arg in args), *kwargs.items()]
    node = Node(name, [(key, tape.value_of(value)) for key, value in named], tape.location)
    node.written = list(node.operands())
    return node


@contextlib.contextmanager
def as_one_node(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Iterator[list[Any]]:
    """The body is one such call. It puts its results into the list."""
    nodes = [(tape, call_node(tape, name, args, kwargs)) for tape in TAPES.items if not tape.muted]
    results: list[Any] = []
    with muted_tapes():
        yield results
    for tape, node in nodes:
        tape.end(node, flatten(results))
