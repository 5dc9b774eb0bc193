"""A dump's record as `probe check` hands it over, and its values as Python objects."""

from __future__ import annotations

import dataclasses
import io
import json
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch

Json = dict[str, Any]
T = TypeVar("T")

# By the numbers of c10::MemoryFormat.
_MEMORY_FORMATS = (
    torch.contiguous_format,
    torch.preserve_format,
    torch.channels_last,
    torch.channels_last_3d,
)


class CannotRun(Exception):
    """`kind` is the word of a probe.v1.Skip."""

    def __init__(self, kind: str, detail: str) -> None:
        super().__init__(f"{kind}: {detail}")

    @staticmethod
    def of(error: Exception) -> CannotRun:
        first_line = str(error).strip().partition("\n")[0][:300]
        return CannotRun("replay_error", f"it raised {type(error).__name__}: {first_line}")


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves(item)
    else:
        yield value


def tensors_in(value: Any) -> list[torch.Tensor]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, torch.Tensor)]


def replace(value: Any, kind: type[T], change: Callable[[T], Any]) -> Any:
    """A copy of nested lists, tuples and dicts, with each leaf of that kind changed."""
    if isinstance(value, dict):
        return {key: replace(item, kind, change) for key, item in value.items()}
    if isinstance(value, list | tuple) and not isinstance(value, torch.Size):
        items = [replace(item, kind, change) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return change(value) if isinstance(value, kind) else value


def _dtype(name: str) -> torch.dtype:
    dtype = getattr(torch, name.removeprefix("DTYPE_").lower(), None)
    if not isinstance(dtype, torch.dtype):
        raise CannotRun("unsupported", "it has a tensor of a type that probe cannot read")
    return dtype


@dataclasses.dataclass(eq=False)
class Described:
    """A tensor of the dump."""

    fields: Json
    memory: bytearray | None

    @property
    def dtype(self) -> torch.dtype:
        return _dtype(self.fields["dtype"])

    @property
    def shape(self) -> torch.Size:
        return torch.Size(map(int, self.fields["shape"]))

    @property
    def requires_grad(self) -> bool:
        return bool(self.fields["requires_grad"])

    @property
    def known(self) -> bool:
        return self.memory is not None or self.shape.numel() == 0

    def statistic(self, name: str) -> float | None:
        value = self.fields.get("reported", {}).get(name)
        return None if value is None else float(value)

    def real(self) -> torch.Tensor:
        """Its values, which must be `known`, as a contiguous CPU tensor."""
        if not self.memory:
            return torch.zeros(self.shape, dtype=self.dtype)
        strides = [int(stride) for stride in self.fields["strides"]]
        values = torch.frombuffer(self.memory, dtype=self.dtype).as_strided(self.shape, strides)
        values = values.conj_physical() if self.fields["conjugate"] else values
        return (-values if self.fields["negative"] else values).contiguous()

    def fits(self, tensor: object) -> bool:
        return (
            isinstance(tensor, torch.Tensor)
            and tensor.shape == self.shape
            and tensor.dtype == self.dtype
        )


class Lost:
    """msprobe writes a positional dtype or device as {}."""


@dataclasses.dataclass
class Record:
    call: Json
    tensors: list[Described]

    @staticmethod
    def read(line: bytes, channel: io.BufferedRWPair) -> Record | None:
        if (call := json.loads(line)) is None:
            return None
        tensors = []
        for fields in call["tensors"]:
            memory = None
            if "content" in fields:
                memory = bytearray(int(fields["content"]["size_bytes"]))
                channel.readinto(memory)
            tensors.append(Described(fields, memory))
        return Record(call, tensors)

    @property
    def api(self) -> str:
        return self.call["api"]["name"]["text"]

    @property
    def name(self) -> str:
        return f"{self.call['step']} {self.api}.{self.call['api']['index']} {self.call['gradient']}"

    @property
    def args(self) -> list[Any]:
        return [self._value(a.get("value", {})) for a in self.call["arguments"] if "name" not in a]

    @property
    def kwargs(self) -> Json:
        return self._fields([a for a in self.call["arguments"] if "name" in a])

    @property
    def results(self) -> list[Any] | None:
        """Flattened. None if the dump leaves them out."""
        if self.call["omits_results"]:
            return None
        return list(leaves([self._value(result) for result in self.call["results"]]))

    @property
    def has_inputs(self) -> bool:
        return all_known([self.args, self.kwargs])

    @property
    def has_dtensor(self) -> bool:
        """Then its results may be partial, or reduced across ranks, whatever its inputs say."""
        types = (tensor.fields.get("type", {}).get("text") for tensor in self.tensors)
        return "torch.distributed.tensor.DTensor" in types

    def _fields(self, items: list[Json]) -> Json:
        return {item["name"]["text"]: self._value(item.get("value", {})) for item in items}

    def _value(self, value: Json) -> Any:
        match value:
            case {"tensor": position}:
                return self.tensors[position]
            case {"integer": number}:
                return int(number)
            case {"real": number}:
                return float(number)
            case {"boolean": flag}:
                return flag
            case {"text": {"text": text}}:
                return text
            case {"list": {"items": items}}:
                return tuple(self._value(item) for item in items)
            case {"dict": {"items": items}} | {"named_tuple": {"items": items}}:
                return self._fields(items) if items else Lost()
            case {"described": {"items": items}}:
                return _object(self._fields(items))
            case {"dtype": name}:
                return _dtype(name)
            case {"device": {"text": name}}:
                return torch.device("cpu" if name.startswith("cpu") else "meta")
            case {"memory_format": number}:
                return _MEMORY_FORMATS[number]
            case {"layout": 0}:
                return torch.strided
            case {"layout": _}:
                raise CannotRun("unsupported", "it makes a tensor that is not dense")
        return None


def all_known(value: Any) -> bool:
    return all(leaf.known for leaf in leaves(value) if isinstance(leaf, Described))


def _object(fields: Json) -> Any:
    match fields:
        case {"type": "torch.Size", "value": sizes}:
            return torch.Size(sizes)
        case {"type": "slice", "value": bounds}:
            return slice(*bounds)
        case {"type": "ellipsis"}:
            return ...
        case {"type": "torch.device"}:
            return torch.device("meta")
        case {"value": bool() | int() | float() as number}:  # A NumPy scalar, or an enum.
            return number
    raise CannotRun("unsupported", f"an argument ({fields.get('type')}) cannot be rebuilt")
