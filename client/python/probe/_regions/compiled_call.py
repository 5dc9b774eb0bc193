"""One forward or backward call of compiled code, and the graph of Inductor's that it runs."""

from __future__ import annotations

import contextlib
import enum
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from probe import _capture
from probe._capture import Region, Value
from probe._regions import inductor_graphs
from probe._regions.forward_tape import muted_tapes
from probe._regions.program import Part, flatten
from probe._regions.watching import Open, Run, ending

_UNNAMED = "Compiled.graph"
CALLS: Open[CompiledCall] = Open()
RERUNS: Open[Region] = Open()  # Of the Python functions around them.


def read_all(region: Region, items: Sequence[object]) -> list[Value]:
    return [region.read(x if isinstance(x, torch.Tensor | int | float) else None) for x in items]


@contextlib.contextmanager
def _compiled_code_runs(region: Region | None) -> Iterator[None]:
    """The dispatcher calls of the body are where the graphs may be cut."""
    _capture.note_unseen_kernel()
    followers = [*RERUNS.items, *([region] if region else [])]
    for follower in followers:
        follower.take_operators(True)
    try:
        yield
    finally:
        for follower in followers:
            follower.take_operators(False)


class Backend(enum.Enum):
    INDUCTOR = enum.auto()
    INDUCTOR_WITH_EAGER_DRAWS = enum.auto()
    OTHER = enum.auto()

    def run(self, run: Run, region: Region | None) -> Any:
        """Inductor's own graph, inside the call, is watched by `watch_graph`."""
        with _compiled_code_runs(region) if self is Backend.OTHER else contextlib.nullcontext():
            return run()


class CompiledCall:
    """One forward or backward call. It has no region if a filter or the budget leaves it out."""

    def __init__(self, region: Region | None) -> None:
        self.region = region
        self.arguments: list[Value] | None = None
        self.results: list[Value] = []
        # AOTAutograd's own custom function, if it was called: its arguments and its node.
        self.applied: tuple[Sequence[object], Any] | None = None

    def finish(self, arguments: list[Value], results: list[Value]) -> None:
        """These are for a call that has run no graph of Inductor's."""
        assert self.region is not None
        if self.arguments is not None:
            arguments, results = self.arguments, self.results
        self.region.finish(arguments, results or [self.region.read(None)])

    def run_graph(self, run: Run, graph: Any, inputs: list[object]) -> None:
        region = self.region
        if region is not None:
            found = region.charged(lambda: inductor_graphs.program_of(graph))
            written = graph.mutated_input_idxs if isinstance(found, Exception) else found.written
            self.arguments = read_all(region, inputs)
            # The generated code frees its inputs as it goes, and a backward may reuse their memory.
            backward = graph.fx_kwargs.get("is_backward")
            kept = {i: x for i, x in enumerate(inputs) if i in written or not backward}
        with _compiled_code_runs(region):
            outputs = run()
        if region is None or self.arguments is None:
            return
        now = {i: region.read_again(self.arguments[i], x, i in written) for i, x in kept.items()}
        self.results = read_all(region, flatten(outputs))
        if isinstance(found, Exception):
            return region.add_part(Part.INDUCTOR_GRAPH, str(found), [], [])
        given = [region.read(found.encoded), *self.arguments, *read_all(region, found.constants)]
        results = self.results + [now[position] for position in found.written]
        region.add_part(Part.INDUCTOR_GRAPH, "", given, results)
        if found.masks:  # From this, `first-nan` knows that they are no overflow.
            self.arguments.append(region.read(-math.inf, "mask"))


def watch_graph(run: Run, graph: Any, inputs: list[object]) -> None:
    """For CompiledFxGraph.__call__."""
    if not Region.wanted():
        return _capture.count_unseen_kernel()
    if (outer := CALLS.innermost) is not None and outer.arguments is None:
        return outer.run_graph(run, graph, inputs)
    # Nothing is known of where it came from.
    region = Region.begin(_UNNAMED, bool(graph.fx_kwargs.get("is_backward")), inputs)
    with ending(region), muted_tapes("its forward runs compiled code"):
        call = CompiledCall(region)
        call.run_graph(run, graph, inputs)
        if region is not None:
            region.add_part(Part.DYNAMO_GRAPH, "probe did not see it being compiled", [], [])
            call.finish([], [])


def note_apply(args: Sequence[object], outputs: object) -> None:
    """For the custom function by which AOTAutograd ties the two compiled graphs together."""
    nodes = [getattr(output, "grad_fn", None) for output in flatten(outputs)]
    node = next(
        (x for x in nodes if isinstance(x, torch.autograd.function.BackwardCFunction)), None
    )
    if (call := CALLS.innermost) is not None and node is not None:
        call.applied = (args, node)
