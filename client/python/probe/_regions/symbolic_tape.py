"""A tape for fake tensors, whose sizes may depend on values, as that of `x[x > 0]` does."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from probe._regions.program import Node, Value, flatten
from probe._regions.tape import Placed, Tape

_SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
# The functions of sympy and of torch whose names are not those of Python's operators.
_NAMES = {"pythonmod": "mod", "cleandiv": "floordiv", "powbynatural": "pow", "tofloat": "float"}


class _SymbolicPlace(NamedTuple):
    storage: int
    layout: str


class SymbolicTape(Tape):
    def __init__(self, on_input: Callable[[torch.Tensor], object]) -> None:
        super().__init__(on_input)
        self._symbols: dict[Any, Value] = {}
        self._held: list[torch.Tensor] = []  # So that no storage's address is used again.

    def place_of(self, tensor: torch.Tensor) -> Placed | None:
        if not tensor._has_symbolic_sizes_strides:
            return super().place_of(tensor)
        self._held.append(tensor)
        numbers = (*tensor.shape, *tensor.stride(), tensor.storage_offset())
        # A symbol may be replaced by an equal one later, and `_expr` stays as it was.
        layout = [x.node._expr if isinstance(x, torch.SymInt) else x for x in numbers]
        return _SymbolicPlace(tensor.untyped_storage()._cdata, f"{tensor.dtype}{layout}")

    def value_of(self, item: Any) -> Any:
        if isinstance(item, _SYMBOLIC):
            return self._evaluate(item.node._expr)
        return super().value_of(item)

    def end(self, node: Node, results: object) -> None:
        super().end(node, results)
        for index, result in enumerate(flatten(results)):
            if (symbol := self._new_symbol(result)) is not None:
                self._symbols[symbol] = node.result(index, None)
            for dim, size in enumerate(getattr(result, "shape", ())):
                if (symbol := self._new_symbol(size)) is not None:
                    sized = node.results[index]
                    self._symbols[symbol] = self.emit(torch.ops.aten.sym_size.int, None, sized, dim)

    def _new_symbol(self, item: object) -> Any:
        expression = item.node._expr if isinstance(item, _SYMBOLIC) else None
        is_new = getattr(expression, "is_Symbol", False) and expression not in self._symbols
        return expression if is_new else None

    def _evaluate(self, expression: Any) -> Any:
        if expression.is_Number:
            return int(expression) if expression.is_Integer else float(expression)
        if expression not in self._symbols:
            name = type(expression).__name__.lower()
            apply = functools.partial(self._apply, _NAMES.get(name, name))
            operands = [self._evaluate(operand) for operand in expression.args]
            many = len(operands) > 2
            self._symbols[expression] = (
                functools.reduce(apply, operands) if many else apply(*operands)
            )
        return self._symbols[expression]

    def _apply(self, name: str, *operands: Any) -> Value:
        self.nodes.append(
            node := Node(f"python::{name}", [("", x) for x in operands], self.location)
        )
        return node.result(0, None)
