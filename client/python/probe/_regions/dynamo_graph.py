"""A copy of the graph that Dynamo hands to Inductor, which can be run on any tensors.

torch's passes change that graph in place, and it holds fake tensors, so only this copy is kept.
"""

from __future__ import annotations

import dataclasses
import functools
import os
import re
from collections.abc import Callable
from typing import Any

import torch
import torch.fx

from probe._regions.program import Location

_FRAME = re.compile(r'File "(.+)", line (\d+)')
_TORCH = os.path.dirname(torch.__file__) + os.sep


def location_of(node: torch.fx.Node) -> Location:
    """The user's innermost line and module, as in "model.py:31" and "blocks.0.mlp.Mlp"."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    own = [frame for frame in frames if not frame[0].startswith(_TORCH)] or frames
    source = ":".join(own[-1]) if own else ""
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack")
    if not stack:
        return Location(source)
    path, kind = list(stack.values())[-1]
    # Dynamo spells a path as code, such as "getattr(L['self'].blocks, '0').mlp".
    words = re.findall(r"\w+", path.partition("]")[2])
    names = [word for word in words if word not in ("_modules", "_orig_mod", "__self__")]
    class_name = getattr(kind, "__name__", str(kind).rpartition(".")[2])
    return Location(source, ".".join([*names, class_name]) if names else "")


@dataclasses.dataclass(frozen=True)
class _Result:
    """What an earlier step gave."""

    step: int


@dataclasses.dataclass
class Step:
    kind: str  # The `op` of a torch.fx.Node.
    target: Any
    args: Any
    kwargs: Any
    location: Location


Call = Callable[[Step, list[Any], dict[str, Any]], Any]


class DynamoGraph:
    def __init__(self, module: torch.fx.GraphModule, is_subgraph: bool = False) -> None:
        self.steps: list[Step] = []
        # The higher-order operators take a subgraph only in its own form.
        self.module = module if is_subgraph else None
        # The positions of the inputs that stand for Python's numbers.
        self.numbers: list[int] = []
        held: dict[int, torch.Tensor] = {}
        results: dict[torch.fx.Node, Any] = {}
        for node in module.graph.nodes:
            target = node.target
            if node.op in ("get_attr", "call_module"):
                target = functools.reduce(getattr, target.split("."), module)
                if isinstance(target, torch.fx.GraphModule):
                    target = DynamoGraph(target, is_subgraph=True)
                elif isinstance(target, torch.Tensor) and not is_subgraph:
                    held[id(target)] = target
            if node.op == "placeholder" and any(user.target == "item" for user in node.users):
                self.numbers.append(self.inputs)
            args, kwargs = torch.fx.map_arg((node.args, node.kwargs), results.__getitem__)
            results[node] = _Result(len(self.steps))
            self.steps.append(Step(node.op, target, args, kwargs, location_of(node)))
        # The tensors that it holds, such as an optimizer's state. They are its last inputs.
        self.attributes = list(held.values())

    @property
    def inputs(self) -> int:
        return sum(step.kind == "placeholder" for step in self.steps)

    def run(self, inputs: list[Any], call: Call) -> Any:
        """`call(step, args, kwargs)` runs each step that computes."""
        given = iter(inputs)
        held = dict(zip(map(id, self.attributes), inputs[self.inputs :], strict=False))
        results: list[Any] = []

        def resolve(item: Any) -> Any:
            return results[item.step] if isinstance(item, _Result) else item

        for step in self.steps:
            args, kwargs = torch.fx.node.map_aggregate((step.args, step.kwargs), resolve)
            if step.kind == "output":
                return args[0]
            if step.kind == "placeholder":
                results.append(next(given))
            elif step.kind == "get_attr":
                results.append(held.get(id(step.target), step.target))
            else:
                results.append(call(step, list(args), dict(kwargs)))
        return None
