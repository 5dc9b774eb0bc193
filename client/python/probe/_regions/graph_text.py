"""Reads an ATen graph from the text that `print_readable` makes of it.

That text is all that torch's caches keep of the graph that Inductor was given. It is parsed, and
never run.
"""

from __future__ import annotations

import ast
import dataclasses
import re
import textwrap
from collections.abc import Mapping
from typing import Any

import torch

from probe._regions.program import Location, Node, NoProgramError, Value, node_of, values_in

_DTYPES = {
    "f64": "float64", "f32": "float32", "f16": "float16", "bf16": "bfloat16", "b8": "bool",
    "i8": "int8", "i16": "int16", "i32": "int32", "i64": "int64",
    "u8": "uint8", "u16": "uint16", "u32": "uint32", "u64": "uint64",
    "c32": "complex32", "c64": "complex64", "c128": "complex128",
    "f8e4m3fn": "float8_e4m3fn", "f8e5m2": "float8_e5m2", "f8e8m0fnu": "float8_e8m0fnu",
    "f8e4m3fnuz": "float8_e4m3fnuz", "f8e5m2fnuz": "float8_e5m2fnuz",
}  # fmt: skip
_SCALAR_OPERATORS = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv",
    ast.Mod: "mod", ast.Pow: "pow", ast.BitAnd: "and", ast.BitOr: "or", ast.USub: "neg",
    ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge",
}  # fmt: skip
_SCALAR_FUNCTION = re.compile(r"(?:torch\._?sym_|math[._]|)(\w+)")
_SOURCE = re.compile(r"\s*#(?:.*?File: (.+?:\d+) in | No stacktrace)")
_INT64 = 2**63


@dataclasses.dataclass
class Graph:
    inputs: list[Value]
    constants: dict[Value, torch.Tensor]  # Further inputs.
    nodes: list[Node]
    outputs: list[Any]


def seeds_node(count: int, location: Location) -> Node:
    """The dispatcher call by which Inductor's generated code draws the seeds of a graph."""
    arguments = [("low", -_INT64), ("high", _INT64 - 1), ("size", [count])]
    return Node("aten::randint.low", arguments, location, random=True)


class _Parser:
    def __init__(self, constants: Mapping[str, Any], locations: Mapping[str, Location]) -> None:
        self.graph = Graph([], {}, [], [])
        self._constants, self._locations = constants, locations
        self._names: dict[str, Any] = {"inf": float("inf"), "nan": float("nan")}
        self._location = Location()

    def parse(self, text: str) -> Graph:
        # Subgraphs follow as classes of their own, and a class may be called "<lambda>".
        found = re.search(r"^    def forward\(.*?(?=^    class |\Z)", text, re.M | re.S)
        if found is None:
            raise NoProgramError("torch has kept no text of the graph")
        body = textwrap.dedent(found[0])
        sources, source = [""], ""
        for line in body.split("\n"):
            if comment := _SOURCE.match(line):
                source = comment[1] or ""
            sources.append(source)
        function = ast.parse(body).body[0]
        assert isinstance(function, ast.FunctionDef)
        for parameter in function.args.args[1:]:
            self._names[parameter.arg] = Value(_dtype(parameter.annotation))
            self.graph.inputs.append(self._names[parameter.arg])
        for statement in function.body:
            self._location = Location(sources[statement.lineno])
            match statement:
                case ast.AnnAssign(ast.Name(name), annotation, value) if value is not None:
                    self._define(name, value, _dtype(annotation))
                case ast.Assign(value=ast.Constant(None)):
                    pass  # A value's last use.
                case ast.Assign([ast.Name(name)], value):
                    self._define(name, value, None)
                case ast.Return(value) if value is not None:
                    outputs = self._evaluate(value)
                    self.graph.outputs = outputs if isinstance(outputs, list) else [outputs]
        return self.graph

    def _define(self, name: str, expression: ast.expr, dtype: torch.dtype | None) -> None:
        self._location = self._locations.get(name, self._location)
        match expression:
            case ast.Subscript(ast.Name(owner), ast.Constant(int(index))) if isinstance(
                self._names[owner], Node
            ):
                made = self._names[owner].result(index, dtype)
            case ast.Attribute(ast.Name("self"), attribute):
                made = self._constant(attribute, dtype)
            case _:
                made = self._evaluate(expression)
        self._names[name] = made.result(0, dtype) if isinstance(made, Node) and dtype else made

    def _constant(self, name: str, dtype: torch.dtype | None) -> Value | Node:
        tensor = self._constants.get(name)
        if tensor is None or type(tensor) not in (torch.Tensor, torch.nn.Parameter):
            # A subgraph, or a small tensor that Inductor has written into its code.
            return self._add(Node(f"the graph's constant {name}", [], self._location))
        value = Value(dtype)
        self.graph.constants[value] = tensor
        return value

    def _add(self, node: Node) -> Node:
        self.graph.nodes.append(node)
        return node

    def _operand(self, expression: ast.expr) -> Any:
        found = self._evaluate(expression)
        return found.result(0, None) if isinstance(found, Node) else found

    def _scalar(self, name: str, *operands: Any) -> Node:
        return self._add(Node(f"python::{name}", [("", x) for x in operands], self._location))

    def _evaluate(self, expression: ast.expr) -> Any:
        match expression:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self._names.get(name, object())
            case ast.List(items) | ast.Tuple(items):
                return [self._operand(item) for item in items]
            case ast.Dict(values=items):
                return [self._operand(item) for item in items]
            case ast.Attribute(ast.Name("torch"), name):
                return getattr(torch, name, object())
            case ast.UnaryOp(ast.USub(), operand):
                value = self._operand(operand)
                return self._scalar("neg", value) if isinstance(value, Value) else -value
            case ast.BinOp(left, operator, right) | ast.Compare(left, [operator], [right]):
                name = _SCALAR_OPERATORS.get(type(operator), type(operator).__name__)
                return self._scalar(name, self._operand(left), self._operand(right))
            case ast.Call(function, args, keywords):
                return self._call(
                    ast.unparse(function),
                    [self._operand(arg) for arg in args],
                    {keyword.arg or "": self._operand(keyword.value) for keyword in keywords},
                )
        return object()

    def _call(self, function: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if function == "device":
            return torch.device(*args, **kwargs)
        if function == "complex":
            return complex(*args)
        if function == "torch.sym_sum":
            total: Value | int = 0
            for term in args[0]:
                total = self._scalar("add", total, term).result(0, None)
            return total
        if scalar := _SCALAR_FUNCTION.fullmatch(function):
            return self._scalar(scalar[1], *args)
        if function == "torch.ops.prims.inductor_seeds.default":
            return self._add(seeds_node(args[0], self._location))
        operator = _find(function)
        if operator is not None:
            return self._add(node_of(operator, args, kwargs, self._location))
        operands = list(values_in([*args, *kwargs.values()]))
        name = function.removeprefix("torch.ops.").replace("::", ".")
        written = [value for value in operands if value.dtype] if "mutation" in name else []
        return self._add(Node(name, [("", operands)], self._location, written))


def _dtype(annotation: ast.expr | None) -> torch.dtype | None:
    """Of an annotation such as "f32[8, 16]"."""
    text = annotation.value if isinstance(annotation, ast.Constant) else ""
    return getattr(torch, _DTYPES.get(str(text).partition("[")[0], ""), None)


def _find(function: str) -> Any:
    """The operator of that name, if each of its results has one index."""
    parts = function.split(".")
    if parts[:2] != ["torch", "ops"] or len(parts) != 5:
        return None
    operator = getattr(getattr(getattr(torch.ops, parts[2]), parts[3], None), parts[4], None)
    if not isinstance(operator, torch._ops.OpOverload):
        return None
    returns = operator._schema.returns
    nested = len(returns) > 1 and any(isinstance(each.type, torch.ListType) for each in returns)
    return None if nested else operator


def parse(text: str, constants: Mapping[str, Any], locations: Mapping[str, Location]) -> Graph:
    """`locations` has better ones than the text's comments, by the names of nodes."""
    return _Parser(constants, locations).parse(text)
