"""Records each call of a compiled graph, with the programs that it was compiled from.

A forward call is the call of what the back end gave Dynamo, and a backward call that of its
autograd node. With Inductor, each runs one graph, whose inputs and outputs are the call's own.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from probe._capture import Region
from probe._regions import compiled_backward, tracing
from probe._regions.compiled_backward import CompiledForward, Derivative
from probe._regions.compiled_call import CALLS, Backend, CompiledCall, read_all
from probe._regions.dynamo_graph import DynamoGraph
from probe._regions.forward_tape import TAPES, muted_tapes
from probe._regions.program import NoProgramError, Part, failure, flatten
from probe._regions.signatures import Signature, signature_of, unwrapped
from probe._regions.tracing import Trace
from probe._regions.watching import FORWARD, Run, ending

# For each of Dynamo's graphs. With dynamic shapes each new shape has a trace of its own.
_KEPT_TRACES = 16


class CompiledFunction:
    """What a back end has made of one of Dynamo's graphs."""

    def __init__(self, name: str, graph: DynamoGraph, backend: Backend) -> None:
        self._name, self._graph = f"Compiled.{name}", graph
        self._backend = backend
        self._traces: dict[Signature, Trace | NoProgramError] = {}

    def _trace(self, signature: Signature) -> Trace | NoProgramError:
        found = self._traces.pop(signature, None) or tracing.trace(
            self._graph, signature, self._backend is Backend.INDUCTOR
        )
        self._traces[signature] = found
        if len(self._traces) > _KEPT_TRACES:
            del self._traces[next(iter(self._traces))]
        return found

    def watch(self, run: Run, *args: object) -> None:
        if not Region.wanted():
            return
        args += tuple(self._graph.attributes)
        region = Region.begin(self._name, False, args)
        with ending(region), CALLS.pushed(CompiledCall(region)) as call:
            if region is None:
                with muted_tapes("its forward runs compiled code that was not captured"):
                    self._backend.run(run, None)
                derivative = None
            else:
                derivative = self._record(run, args, call, region)
            if call.applied is not None:
                setattr(
                    call.applied[1], FORWARD, CompiledForward(self._name, self._backend, derivative)
                )

    def _record(
        self, run: Run, args: Sequence[object], call: CompiledCall, region: Region
    ) -> Derivative | str | None:
        signature: Signature | NoProgramError
        plain = unwrapped(args)
        try:
            signature, inputs = signature_of(self._graph, args), read_all(region, plain)
        except NoProgramError as error:
            signature, inputs = failure(error), []
        taped = [(tape, tape.value_of(plain)) for tape in TAPES.items]
        makers = [getattr(arg, "grad_fn", None) for arg in args]
        with muted_tapes():
            outputs = flatten(self._backend.run(run, region))
        ends: list[Any] = [*outputs, *args]
        slots = compiled_backward.differentiated(ends, call.applied[1]) if call.applied else {}
        trace: Trace | NoProgramError
        if isinstance(signature, Signature):
            overwritten = tuple(
                i for i, arg in enumerate(args) if getattr(arg, "grad_fn", None) is not makers[i]
            )
            traced = signature._replace(
                overwritten=overwritten, differentiated=tuple(slots.values())
            )
            trace = region.charged(lambda: self._trace(traced))
        else:
            trace = signature
        for tape, values in taped:
            tape.add_compiled(trace, values, unwrapped(outputs))
        if isinstance(trace, NoProgramError):
            region.add_part(Part.DYNAMO_GRAPH, str(trace), [], [])
            if call.arguments is not None or self._backend is Backend.OTHER:
                call.finish(inputs, [])
            return str(trace)
        results = read_all(region, unwrapped(outputs))
        written = read_all(region, [plain[position] for position in trace.written])
        given = [region.read(trace.forward), *inputs, *read_all(region, trace.constants)]
        region.add_part(Part.DYNAMO_GRAPH, "", given, results + written)
        derivative: Derivative | str | None = None
        if call.applied is not None:
            of_node = {n: ends[i]._base if base else ends[i] for n, (i, base) in slots.items()}
            try:
                derivative = Derivative(region, trace, inputs, of_node)
                derivative.find_inputs(args, call.applied[0])
            except NoProgramError as error:
                derivative = str(error)
        call.finish(inputs, results)
        return derivative
