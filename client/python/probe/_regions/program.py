"""Builds a probe.v1.Program: a graph of operators, as data."""

from __future__ import annotations

import dataclasses
import enum
import functools
import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch

from probe import _capture

_MEMORY_FORMATS = (
    torch.contiguous_format,
    torch.preserve_format,
    torch.channels_last,
    torch.channels_last_3d,
)


class Part(enum.IntEnum):
    """The numbers of probe.v1.Part.Kind."""

    INDUCTOR_GRAPH = 2
    DYNAMO_GRAPH = 3
    PYTHON_FUNCTION = 4
    FORWARD = 5
    DIFFERENCE = 6
    SAVED_TENSOR = 7
    BY_DESIGN = 8
    NARROWEST_DTYPE = 9
    DOUBT = 10
    RECOMPUTED = 11


class NoProgramError(Exception):
    """The message says why there is none, as a clause for the call's verdict."""


def failure(error: Exception) -> NoProgramError:
    if isinstance(error, NoProgramError):
        return NoProgramError(str(error))  # Without the frames of its traceback.
    first_line = str(error).strip().partition("\n")[0]
    return NoProgramError(f"probe could not follow it ({type(error).__name__}: {first_line})")


def communicates(op: str) -> bool:
    return _capture.communicates(op.partition("::")[0])


@dataclasses.dataclass(eq=False)
class Value:
    """A tensor or a scalar of a program."""

    dtype: torch.dtype | None = None
    viewed: Value | None = None  # The value whose memory it shares.

    @property
    def base(self) -> Value:
        return self.viewed or self


@dataclasses.dataclass(frozen=True)
class Location:
    source: str = ""  # "model.py:31"
    module: str = ""  # "blocks.0.mlp.Mlp"


@dataclasses.dataclass(eq=False)
class Node:
    op: str
    arguments: list[tuple[str, Any]]
    location: Location
    written: list[Value] = dataclasses.field(default_factory=list)
    # By their places among what the operator returns, with lists flattened.
    results: dict[int, Value] = dataclasses.field(default_factory=dict)
    viewed: Value | None = None  # Its results share this value's memory.
    random: bool = False
    pointwise: bool = False

    def result(self, index: int, dtype: torch.dtype | None) -> Value:
        return self.results.setdefault(index, Value(dtype, self.viewed))

    def operands(self) -> Iterator[Value]:
        return values_in([value for _, value in self.arguments])


def flatten(item: object) -> list[Any]:
    if isinstance(item, list | tuple):
        return [leaf for each in item for leaf in flatten(each)]
    return [item]


def values_in(item: object) -> Iterator[Value]:
    return (leaf for leaf in flatten(item) if isinstance(leaf, Value))


@functools.cache
def find_operator(name: str) -> Any:
    """The overload called "aten::add.Tensor". Raises AttributeError if there is none."""
    space, _, rest = name.partition("::")
    base, _, overload = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, space), base), overload or "default")


def _is_written(operator: Any, parameter: Any) -> bool:
    alias = parameter.alias_info
    return bool(alias and alias.is_write) or _capture.hides_write(operator.name(), parameter.name)


def written_by(
    operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Iterator[torch.Tensor]:
    """The tensors that a call of one of torch's operators may write."""
    for position, parameter in enumerate(operator._schema.arguments):
        if _is_written(operator, parameter):
            given = args[position] if position < len(args) else kwargs.get(parameter.name)
            yield from (x for x in flatten(given) if isinstance(x, torch.Tensor))


def node_of(
    operator: Any, args: Sequence[Any], kwargs: Mapping[str, Any], location: Location
) -> Node:
    """A call of one of torch's operators, with a Value for each tensor among its arguments."""
    if operator is torch.ops.prims.convert_element_type.default:
        return node_of(torch.ops.aten._to_copy.default, args[:1], {"dtype": args[1]}, location)
    schema = operator._schema
    node = Node(operator.name(), [], location)
    node.random = torch.Tag.nondeterministic_seeded in operator.tags
    node.pointwise = torch.Tag.pointwise in operator.tags
    for position, parameter in enumerate(schema.arguments):
        if position < len(args):
            value = args[position]
        elif parameter.name in kwargs:
            value = kwargs[parameter.name]
        elif "ScalarType" in str(parameter.real_type) and parameter.default_value is not None:
            continue  # The schema has that default as a bare number.
        else:
            value = parameter.default_value
        if parameter.N and isinstance(value, int):
            value = [value] * parameter.N
        node.arguments.append((parameter.name, value))
        alias = parameter.alias_info
        if _is_written(operator, parameter):
            node.written.extend(values_in(value))
        if alias is not None and node.viewed is None and isinstance(value, Value):
            shared = any(result.alias_info is not None for result in schema.returns)
            node.viewed = value.base if shared else None
    return node


def _text(text: str) -> str:
    return text.encode(errors="replace").decode()


def _real(number: float) -> float | str:
    return number if math.isfinite(number) else json.dumps(number)


def _dtype(dtype: torch.dtype) -> str:
    return "DTYPE_" + str(dtype).removeprefix("torch.").upper()


def _encode(item: object, numbers: Mapping[Value, int]) -> dict[str, Any]:
    match item:
        case None:
            return {}
        case Value():
            return {"tensor": numbers[item]}
        case bool():
            return {"boolean": item}
        case int() if -(2**63) <= item < 2**63:
            return {"integer": str(item)}
        case int() | float():
            return {"real": _real(float(item))}
        case complex():
            return {"complex": {"real": _real(item.real), "imaginary": _real(item.imag)}}
        case str():
            return {"text": {"text": _text(item)}}
        case list() | tuple():
            return {"list": {"items": [_encode(each, numbers) for each in item]}}
        case torch.dtype():
            return {"dtype": _dtype(item)}
        case torch.device():
            return {"device": {"text": str(item)}}
        case torch.memory_format():
            return {"memoryFormat": _MEMORY_FORMATS.index(item)}
        case torch.layout() if item == torch.strided:
            return {"layout": 0}
    return {"opaque": {"text": _text(type(item).__name__)}}


def needed(nodes: Sequence[Node], outputs: Iterable[object]) -> list[Node]:
    """Those that lead to the outputs, write something or draw random numbers."""
    wanted, kept = set(values_in(list(outputs))), []
    for node in reversed(nodes):
        if node.written or node.random or not wanted.isdisjoint(node.results.values()):
            kept.append(node)
            wanted.update(node.operands())
    return kept[::-1]


def written_inputs(inputs: Sequence[Value], nodes: Iterable[Node]) -> list[int]:
    written = {value.base for node in nodes for value in node.written}
    return [position for position, value in enumerate(inputs) if value in written]


def encode(
    inputs: Sequence[Value], nodes: Sequence[Node], outputs: Sequence[object], **fields: object
) -> torch.Tensor:
    """The program as the bytes of a tensor. `fields` are further ones of the message."""
    nodes = needed(nodes, outputs)
    numbers = {value: number for number, value in enumerate(inputs)}
    encoded = []
    for node in nodes:
        results = []
        for index, value in node.results.items():
            result: dict[str, object] = {"value": numbers.setdefault(value, len(numbers))}
            dtype = {"dtype": _dtype(value.dtype)} if value.dtype else {}
            results.append(result | {"index": index} | dtype)
        encoded.append(
            {
                "op": _text(node.op),
                "arguments": [
                    ({"name": {"text": _text(name)}} if name else {})
                    | {"value": _encode(value, numbers)}
                    for name, value in node.arguments
                ],
                "results": results,
                "written": [numbers[value] for value in node.written],
                "source": _text(node.location.source),
                "module": _text(node.location.module),
            }
        )
    program = {
        "inputs": len(inputs),
        "nodes": encoded,
        "outputs": [_encode(x if isinstance(x, Value) else None, numbers) for x in outputs],
        "writtenInputs": written_inputs(inputs, nodes),
    }
    text = json.dumps(program | fields, separators=(",", ":"))
    return torch.frombuffer(bytearray(text, "ascii"), dtype=torch.uint8)
