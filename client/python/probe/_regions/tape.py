"""Writes down the operators that some code runs, as the nodes of a program."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Protocol

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from probe._capture import Place
from probe._regions.program import Location, Node, Value, flatten, node_of


class Placed(Hashable, Protocol):
    """Is equal for tensors that are the same view of the same storage."""

    @property
    def storage(self) -> int: ...


class Tape:
    """It knows a tensor by its place in memory, and holds none."""

    def __init__(self, on_input: Callable[[torch.Tensor], object] = lambda _: None) -> None:
        """`on_input` is told of each tensor that no node has made, when it is first used."""
        self.inputs: list[Value] = []
        self.nodes: list[Node] = []
        self.location = Location()
        self.flaw = ""  # Why the nodes do not describe all that happened; empty if they do.
        self._on_input = on_input
        self._values: dict[Placed, Value] = {}
        self._made: set[int] = set()  # The storages that nodes have made.

    def place_of(self, tensor: torch.Tensor) -> Placed | None:
        return Place.of(tensor)

    def declare(self, item: object) -> Value:
        """Makes the next input of the program."""
        value = Value(item.dtype if isinstance(item, torch.Tensor) else None)
        self.inputs.append(value)
        if isinstance(item, torch.Tensor) and (place := self.place_of(item)) is not None:
            self._values.setdefault(place, value)
        return value

    def known(self, tensor: object) -> Value | None:
        place = self.place_of(tensor) if isinstance(tensor, torch.Tensor) else None
        return None if place is None else self._values.get(place)

    def value_of(self, item: Any) -> Any:
        """The item, with a Value in place of each tensor."""
        if isinstance(item, list | tuple):
            return [self.value_of(each) for each in item]
        if not isinstance(item, torch.Tensor):
            return item
        if (value := self.known(item)) is not None:
            return value
        place = self.place_of(item)
        if place is None:
            self.flaw = self.flaw or f"it uses {item.layout} tensors"
        elif place.storage in self._made:
            self.flaw = self.flaw or "it views a tensor without an operator"
        self._on_input(item)
        return self.declare(item)

    def begin(self, operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Node:
        """For an operator that is about to run."""
        given = {name: self.value_of(value) for name, value in kwargs.items()}
        return node_of(operator, self.value_of(args), given, self.location)

    def end(self, node: Node, results: object) -> None:
        self.nodes.append(node)
        for index, result in enumerate(flatten(results)):
            if isinstance(result, torch.Tensor):
                self.assign(result, node.result(index, result.dtype))

    def emit(self, operator: Any, dtype: torch.dtype | None, /, *args: Any, **kwargs: Any) -> Value:
        """Adds a node that did not run, and returns its result."""
        self.nodes.append(node := node_of(operator, args, kwargs, self.location))
        return node.result(0, dtype)

    def assign(self, tensor: torch.Tensor, value: Value) -> None:
        if (place := self.place_of(tensor)) is not None:
            self._values[place] = value
            if value.viewed is None:
                self._made.add(place.storage)

    def splice(self, nodes: Sequence[Node], values: dict[Value, Value]) -> None:
        """Adds copies of another tape's nodes. `values` maps its inputs, and gains the rest."""

        def mapped(item: Any) -> Any:
            if isinstance(item, list | tuple):
                return [mapped(each) for each in item]
            return values[item] if isinstance(item, Value) else item

        for node in nodes:
            copy = dataclasses.replace(
                node,
                arguments=[(name, mapped(value)) for name, value in node.arguments],
                written=mapped(node.written),
                results={},
                viewed=node.viewed and values[node.viewed].base,
            )
            self.nodes.append(copy)
            for index, value in node.results.items():
                values[value] = copy.result(index, value.dtype)


class Recorder(TorchDispatchMode):
    """Fills a tape with the operators of code that probe itself runs."""

    def __init__(self, tape: Tape) -> None:
        super().__init__()
        self.tape = tape

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func.namespace in ("prim", "profiler"):
            return func(*args, **kwargs)
        node = self.tape.begin(func, args, kwargs)
        results = func(*args, **kwargs)
        self.tape.end(node, results)
        return results
