#!/usr/bin/env python3
"""Runs one call again and checks its result. Written by `probe repro`; needs only torch.

Exit status: 1 if the result is wrong, 0 if it is right, 2 if the call could not be run.
"""

# (probe describes the call here.)

from __future__ import annotations

import argparse
import base64
import builtins
import copy
import ctypes
import functools
import hashlib
import importlib
import json
import math
import operator
import os
import runpy
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch

Json = dict[str, Any]

# The data file has this line, a line of JSON (a probe.v1.Expectation), and then for each chunk of
# bytes a line with its digest and size, followed by the bytes.
FIRST_LINE = b"probe-repro 1\n"
CHUNK_BYTES = 256 << 10
# A tensor of up to this many bytes is written into the JSON.
INLINE_BYTES = 128
# Each tensor lies between two bands of this many bytes, which the call must leave alone.
GUARD = 64
BOUNDS = ("expected", "allowed", "forgiven", "typical")
MEMORY_FORMATS = ("contiguous_format", "preserve_format", "channels_last", "channels_last_3d")
# Where the APIs of a dump are, by the first part of their names.
API_OWNERS: dict[str, Any] = {
    "Functional": torch.nn.functional,
    "Torch": torch,
    "Tensor": torch.Tensor,
    "VF": torch._VF,
}


def write_private(path: Path, data: bytes) -> None:
    path.unlink(missing_ok=True)
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o640)) as file:
        file.write(data)
    path.chmod(0o640)


def dtype_of(name: str) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, name.removeprefix("DTYPE_").lower())
    return dtype


def extent(tensor: torch.Tensor) -> int:
    """Elements from the first to the last in memory."""
    reach = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return reach + 1 if tensor.numel() else 0


def memory(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.as_strided((extent(tensor),), (1,)).view(torch.uint8)


def from_bytes(data: bytes, dtype: torch.dtype) -> torch.Tensor:
    return torch.frombuffer(bytearray(data), dtype=dtype) if data else torch.empty(0, dtype=dtype)


def bytes_of(tensor: torch.Tensor) -> bytes:
    raw = memory(tensor)
    return ctypes.string_at(raw.data_ptr(), len(raw))


def without_gaps(tensor: torch.Tensor) -> torch.Tensor:
    """A copy in as little memory as possible: a dimension that is expanded stays so."""
    distinct = tensor[tuple(slice(None if stride else 1) for stride in tensor.stride())]
    return distinct.clone().expand(tensor.shape)


def tensors_in(value: Json) -> Iterator[int]:
    if "tensor" in value:
        yield value["tensor"]
    for item in value.get("list", {}).get("items", []):
        yield from tensors_in(item)


def flatten(value: Any) -> list[Any]:
    return (
        [x for item in value for x in flatten(item)]
        if isinstance(value, (list, tuple))
        else [value]
    )


def decode(value: Json, tensor: Callable[[int], Any], device_for: Callable[[str], str]) -> Any:
    """Of a probe.v1.Value."""
    convert: dict[str, Callable[[Any], Any]] = {
        "tensor": tensor,
        "integer": int,
        "real": float,
        "boolean": bool,
        "complex": lambda x: complex(float(x["real"]), float(x["imaginary"])),
        "text": lambda x: x["text"],
        "list": lambda x: [decode(item, tensor, device_for) for item in x["items"]],
        "dtype": dtype_of,
        "device": lambda x: torch.device(device_for(x["text"])),
        "layout": lambda _: torch.strided,
        "memory_format": lambda x: getattr(torch, MEMORY_FORMATS[x]),
        "opaque": lambda _: None,
    }
    return next((convert[kind](item) for kind, item in value.items()), None)


def by_keyword(
    function: Callable[..., Any], named: Sequence[tuple[str | None, Any]]
) -> tuple[tuple[Any, ...], Json]:
    """Splits the arguments into those that go by position and the others."""
    schema = getattr(function, "_schema", None)
    keywords = {a.name for a in schema.arguments if a.kwarg_only} if schema else dict(named).keys()
    by_name = {name: value for name, value in named if name and name in keywords}
    return tuple(value for name, value in named if name not in by_name), by_name


class Case:
    """A call, its input tensors, and the bounds of each output."""

    def __init__(self, path: Path) -> None:
        chunks = {}
        with path.open("rb") as file:
            if file.readline() != FIRST_LINE:
                raise ValueError(f"{path} is not a data file that this script can read")
            self.record: Json = json.loads(file.readline())
            while line := file.readline():
                digest, size = line.split()
                chunks[bytes.fromhex(digest.decode())] = file.read(int(size))

        def read(content: Json, dtype: torch.dtype) -> torch.Tensor:
            digests = base64.b64decode(content.get("digests", ""))
            pieces = [chunks[digests[at : at + 16]] for at in range(0, len(digests), 16)]
            return from_bytes(b"".join(pieces) or base64.b64decode(content["data"]), dtype)

        self.call: Json = self.record["call"]
        self.inputs: dict[int, torch.Tensor] = {}
        for position in (p for a in self.call["arguments"] for p in tensors_in(a["value"])):
            about = self.call["tensors"][position]
            flat = read(about["content"], dtype_of(about["dtype"]))
            if not about["packed"]:
                self.inputs[position] = flat.as_strided(about["shape"], about["strides"])
                continue
            strides = [stride or 1 for stride in about["strides"]]
            spread = torch.empty_strided(about["shape"], strides, dtype=flat.dtype)
            memory(spread).zero_()
            whole = flat.view(about["shape"])
            self.inputs[position] = whole if 0 in about["strides"] else spread.copy_(whole)

        self.bounds: list[dict[str, torch.Tensor]] = []
        for output in self.record["outputs"]:
            own = dtype_of(output["dtype"])
            dtype = torch.float64 if "allowed" in output else own
            shape = output["shape"] + [2] * own.is_complex
            self.bounds.append(
                {k: read(output[k], dtype).view(shape) for k in BOUNDS if k in output}
            )

    def elements(self) -> int:
        return sum(tensor.numel() for tensor in self.inputs.values())

    def sliced(self, axis: Json, start: int, length: int, compact: bool) -> Case:
        """The same call on part of an axis along which it is independent."""
        case = copy.copy(self)
        case.record = copy.deepcopy(self.record)
        case.call = case.record["call"]
        case.inputs = dict(self.inputs)
        for position, tensor in self.inputs.items():
            if (dim := axis["tensor_dims"][position]) >= 0:
                part = tensor.narrow(dim, start, length)
                case.inputs[position] = without_gaps(part) if compact else part
        case.bounds = []
        for output, bounds, dim in zip(
            case.record["outputs"], self.bounds, axis["output_dims"], strict=True
        ):
            case.bounds.append(
                {k: v.narrow(dim, start, length) for k, v in bounds.items() if dim >= 0}
            )
            if dim >= 0:
                output["shape"][dim] = length
            else:
                output["unchecked"] = True
        for other in case.record["axes"]:
            if other == axis:
                other["length"] = length
        return case

    def encode(self) -> bytes:
        """The contents of a data file for this case."""
        chunks: dict[bytes, bytes] = {}

        def content(tensor: torch.Tensor) -> Json:
            data, digests = bytes_of(tensor), b""
            if len(data) <= INLINE_BYTES:
                return {"data": base64.b64encode(data).decode()}
            for at in range(0, len(data), CHUNK_BYTES):
                chunk = data[at : at + CHUNK_BYTES]
                digest = hashlib.blake2b(chunk, digest_size=16).digest()
                chunks[digest] = chunk
                digests += digest
            return {"digests": base64.b64encode(digests).decode()}

        record = copy.deepcopy(self.record)
        for position, tensor in self.inputs.items():
            about = record["call"]["tensors"][position]
            kept = tensor.contiguous() if about["packed"] else tensor
            about.update(shape=tensor.shape, strides=tensor.stride(), content=content(kept))
        for output, bounds in zip(record["outputs"], self.bounds, strict=True):
            for key in BOUNDS:
                output.pop(key, None)
            output.update({key: content(tensor.contiguous()) for key, tensor in bounds.items()})
        parts = [FIRST_LINE, json.dumps(record, separators=(",", ":")).encode(), b"\n"]
        for digest, chunk in chunks.items():
            parts += [f"{digest.hex()} {len(chunk)}\n".encode(), chunk]
        return b"".join(parts)


class Trial:
    """One run of a case on a device."""

    def __init__(self, case: Case, function: Callable[..., Any], device: str) -> None:
        self.case, self.device = case, device
        self.on_accelerator = any(t["device"]["text"] != "cpu" for t in case.call["tensors"])
        self.buffers: dict[int, torch.Tensor] = {}
        self.tensors: dict[int, torch.Tensor] = {}
        same: dict[Any, int] = {}
        for position, tensor in case.inputs.items():
            about = case.call["tensors"][position]
            key = (
                about["storage"],
                about["storage_offset"],
                tensor.dtype,
                tensor.shape,
                tensor.stride(),
            )
            first = same.setdefault(key, position)
            self.tensors[position] = (
                self.place(position) if first == position else self.tensors[first]
            )
        before = {position: buffer.clone() for position, buffer in self.buffers.items()}

        named = [
            (a.get("name", {}).get("text"), self.value(a["value"])) for a in case.call["arguments"]
        ]
        args, kwargs = by_keyword(function, named)
        with torch.no_grad():
            results = flatten(function(*args, **kwargs))
        self.outputs = [
            self.tensors[output["written_tensor"]]
            if "written_tensor" in output
            else (results + [None] * output["result"])[output["result"]]
            if results
            else None
            for output in case.record["outputs"]
        ]
        self.problems = [*self.check_values(), *self.check_memory(before)]

    def device_for(self, recorded: str) -> str:
        return "cpu" if recorded == "cpu" and self.on_accelerator else self.device

    def place(self, position: int) -> torch.Tensor:
        """A copy on the device, with the recorded strides and alignment."""
        about, tensor = self.case.call["tensors"][position], self.case.inputs[position]
        raw = memory(tensor)
        start = GUARD + about["storage_offset"] * tensor.element_size() % 64
        buffer = torch.full((start + len(raw) + GUARD,), 0xA5, dtype=torch.uint8)
        buffer[start : start + len(raw)] = raw
        buffer = self.buffers[position] = buffer.to(self.device_for(about["device"]["text"]))
        view = buffer.view(tensor.dtype).as_strided(
            tensor.shape, tensor.stride(), start // tensor.element_size()
        )
        view = view.conj() if about["conjugate"] else view
        return torch._neg_view(view) if about["negative"] else view

    def value(self, value: Json) -> Any:
        def tensor(position: int) -> Any:
            wrapped = self.case.call["tensors"][position]["wrapped_number"]
            return self.case.inputs[position].item() if wrapped else self.tensors[position]

        return decode(value, tensor, self.device_for)

    def check_values(self) -> Iterator[str]:
        for output, bounds, value in zip(
            self.case.record["outputs"], self.case.bounds, self.outputs, strict=True
        ):
            if output.get("unchecked"):
                continue
            if value is None:
                yield f"{output['name']} is missing"
                continue
            own = dtype_of(output["dtype"])
            actual = value.cpu() if torch.is_tensor(value) else torch.tensor(value, dtype=own)
            if list(actual.shape) != output["shape"]:
                yield f"{output['name']} has the shape {list(actual.shape)}, not {output['shape']}"
            elif bounds and (problem := compare(actual, bounds)):
                yield f"{output['name']}: {problem}"
            elif allowed := output.get("allowed_lean"):
                found = lean(actual, bounds["expected"])
                if abs(found) > allowed:
                    yield f"{output['name']}: it leans by {found:.3g} (allowed: {allowed:.3g})"

    def check_memory(self, before: dict[int, torch.Tensor]) -> Iterator[str]:
        written = [w["before"] for w in self.case.call["writes"] if w["declared"]]
        written += [
            o["written_tensor"] for o in self.case.record["outputs"] if "written_tensor" in o
        ]
        arguments = self.case.call["arguments"]
        for number in self.case.record.get("program", {}).get("written_inputs", ()):
            written.append(arguments[number]["value"]["tensor"])
        for position, buffer in self.buffers.items():
            tensor = self.tensors[position]
            if tensor.shape != self.case.inputs[position].shape:  # An `out` that was resized.
                continue
            changed = (buffer != before[position]).cpu().view(-1, tensor.element_size()).any(1)
            output = any(self.tensors[other] is tensor for other in written)
            if output:
                changed.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset()).fill_(
                    False
                )
            if count := int(changed.sum()):
                yield f"{count} elements were written " + (
                    "outside an output" if output else "in or beside an input"
                )


def lean(actual: torch.Tensor, expected: torch.Tensor) -> float:
    """The summed errors away from zero, as a share of the summed sizes. Masks are left out."""
    outward = (actual.double() - expected) * expected.sign()
    counted = outward.isfinite() & (expected.abs() < 1e4)
    return float(outward[counted].sum() / expected[counted].abs().sum())


def compare(actual: torch.Tensor, bounds: dict[str, torch.Tensor]) -> str | None:
    """Says what is wrong, by probe's three tests: each element, all together, and bias."""
    expected = bounds["expected"]
    if "allowed" not in bounds:
        wrong = actual != expected
    else:
        dtype = actual.real.dtype
        actual = (
            torch.view_as_real(actual.resolve_conj().to(torch.cdouble))
            if actual.is_complex()
            else actual.double()
        )
        error = actual - expected
        rounded = expected.to(dtype).double()
        both_broken = ~actual.isfinite() & ~rounded.isfinite() & (actual != -rounded)
        wrong = ~((error.abs() <= bounds["allowed"]) | (actual == rounded) | both_broken)
    if wrong.any():
        excess = (actual.double() - expected.double()).abs() / (bounds.get("allowed", 0) + 1e-300)
        worst = tuple(
            map(
                int,
                torch.unravel_index(
                    excess.nan_to_num(math.inf).where(wrong, -1).argmax(), wrong.shape
                ),
            )
        )
        allowed = float(bounds["allowed"][worst]) if "allowed" in bounds else 0
        return (
            f"{int(wrong.sum())} of {wrong.numel()} values wrong; {list(worst) or 'it'} is"
            f" {actual[worst].item()!r}, not {expected[worst].item()!r} (allowed: {allowed:.3g})"
        )
    if "allowed" not in bounds or not expected.numel():
        return None
    excess = (
        error.sign() * (error.abs() - bounds["forgiven"]).clamp_min(0) / bounds["typical"]
    ).nan_to_num(0, 0, 0)
    leniency = 1 + 24 / math.sqrt(excess.numel())
    bias = (
        max(abs(float(excess.mean())), abs(float(excess.where(expected >= 0, -excess).mean())))
        / leniency
    )
    overall = float(excess.square().mean().sqrt()) / 2 / leniency
    if max(bias, overall) <= 1:
        return None
    return f"its errors are {overall:.3g} times the limit overall, and {bias:.3g} times in bias"


def shrink(case: Case, fails: Callable[[Case], bool]) -> Case:
    """Halves each axis, or trims it, for as long as the fault lasts."""

    def smaller(case: Case) -> Iterator[Case]:
        for axis in case.record["axes"]:
            length = axis["length"]
            for keep in sorted({(length + 1) // 2, length * 3 // 4, length - 1} - {0, length}):
                for compact in (True, False):
                    for start in (0, length - keep):
                        yield case.sliced(axis, start, keep, compact)

    while (found := next(filter(fails, smaller(case)), None)) is not None:
        case = found
    return case


def write_smaller(script: Path, case: Case, small: Case) -> bool:
    """Writes a repro of `small` beside the script, unless its files would be no smaller."""
    shapes = [list(tensor.shape) for tensor in small.inputs.values()]
    note = f"\n# Shrunk from the call below to inputs of the shapes {shapes}.\n#"
    text = script.read_text("utf-8").replace('"""\n\n#', f'"""\n{note}', 1).encode()
    data = small.encode()
    before = script.stat().st_size + script.with_suffix(".data").stat().st_size
    if small is case:
        print("not shrunk: no part of this call was found that shows the fault by itself")
        return False
    if len(text) + len(data) >= before:
        print(f"not shrunk: inputs of the shapes {shapes} fail too, but take no less room")
        return False
    target = script.with_name(f"{script.stem}_small.py")
    write_private(target.with_suffix(".data"), data)
    write_private(target, text)
    print(f"shrunk from {case.elements()} to {small.elements()} input elements: {target}")
    return True


def repeat(run: Callable[[], Trial], times: int) -> bool:
    wrong, answers = 0, set()
    for _ in range(times):
        trial = run()
        if trial.problems:
            wrong += 1
            tensors = [
                torch.as_tensor(x).resolve_conj().cpu().contiguous()
                for x in trial.outputs
                if x is not None
            ]
            answers.add(hash(tuple(bytes_of(tensor) for tensor in tensors)))
    print(f"wrong in {wrong} of {times} runs")
    if 0 < wrong < times:
        print("FLAKY: the same call is sometimes right. Suspect the hardware, or a race.")
    elif len(answers) > 1:
        print("ALWAYS WRONG, differently each time: suspect uninitialised memory or a race.")
    elif wrong:
        print("ALWAYS WRONG, the same way: a wrong kernel, not flaky hardware.")
    return wrong > 0


def run_dumped(
    api: Callable[..., Any],
    /,
    *args: Any,
    probe_wanted: Sequence[bool] = (),
    probe_gradients: Sequence[torch.Tensor | None] | None = None,
    **kwargs: Any,
) -> Any:
    """Gives what a dump holds of an API: its results, or the gradients that leave its last node."""
    wanted, sources = iter(probe_wanted), []

    def copied(value: Any) -> Any:
        if isinstance(value, list):
            return [copied(item) for item in value]
        if not torch.is_tensor(value):
            return value
        if next(wanted, False):
            sources.append(value := value.detach().requires_grad_())
        return value.clone()  # The API may change it in place.

    with torch.enable_grad():
        result = api(*map(copied, args), **{name: copied(v) for name, v in kwargs.items()})
    if probe_gradients is None:
        return result
    node: Any = next(x for x in flatten(result) if torch.is_tensor(x)).grad_fn
    given = {i: gradient for i, gradient in enumerate(probe_gradients) if gradient is not None}
    leaving: list[torch.Tensor | None] = []
    node.register_hook(lambda gradients, _: leaving.extend(gradients))
    edges = [torch.autograd.graph.GradientEdge(node, i) for i in given]
    torch.autograd.grad(edges, sources, list(given.values()), allow_unused=True)
    return leaving


def build_graph(program: Json, device: str) -> torch.fx.GraphModule:
    """The ATen graph that a probe.v1.Program describes."""
    importlib.import_module("torch._inductor.inductor_prims")
    graph = torch.fx.Graph()
    values = {number: graph.placeholder(f"input_{number}") for number in range(program["inputs"])}
    for node in program["nodes"]:
        arguments = [
            (
                a.get("name", {}).get("text"),
                decode(a["value"], values.__getitem__, lambda _: device),
            )
            for a in node["arguments"]
        ]
        space, _, name = node["op"].partition("::")
        scalar = {"and": "and_", "or": "or_", "not": "not_"}.get(name, name)
        function = (
            next(getattr(m, scalar) for m in (operator, math, builtins) if hasattr(m, scalar))
            if space == "python"
            else find_operator(node["op"])
        )
        made = graph.call_function(function, *by_keyword(function, arguments))
        returns = function._schema.returns if hasattr(function, "_schema") else [None]
        several = len(returns) > 1 or any("List" in str(getattr(x, "type", "")) for x in returns)
        for result in node["results"]:
            item = (
                graph.call_function(operator.getitem, (made, result["index"])) if several else made
            )
            values[result["value"]] = item
    graph.output([values[output["tensor"]] for output in program["outputs"]])
    return torch.fx.GraphModule(torch.nn.Module(), graph)


def find_operator(qualified: str) -> Callable[..., Any]:
    space, _, name = qualified.partition("::")
    base, _, overload = name.partition(".")
    function: Callable[..., Any] = getattr(
        getattr(getattr(torch.ops, space), base), overload or "default"
    )
    return function


def find_function(call: Json, named: str | None) -> Callable[..., Any]:
    if named:
        module, _, attribute = named.partition(":")
        return functools.reduce(getattr, attribute.split("."), importlib.import_module(module))  # type: ignore[return-value]
    if call["kind"] == "KIND_API":
        path = call["op"]["name"]["text"].removesuffix(".backward").split(".")
        if len(path) > 2 and path[0] == "dumped" and path[1] in API_OWNERS:
            api = functools.reduce(getattr, path[2:], API_OWNERS[path[1]])
            return functools.partial(run_dumped, api)
        raise ValueError("this call is to a Python function; name it with --function MODULE:NAME")
    return find_operator(call["op"]["name"]["text"])


def set_precision(flags: Json) -> None:
    levels = {"FLOAT32_TF32": "high", "FLOAT32_BFLOAT16": "medium"}
    torch.set_float32_matmul_precision(levels.get(flags["matmul"], "highest"))
    torch.backends.cudnn.allow_tf32 = flags["convolution"] in levels
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = flags["float16_reduction"]
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = flags["bfloat16_reduction"]
    torch.use_deterministic_algorithms(flags["deterministic"], warn_only=True)
    torch.set_default_dtype(dtype_of(flags["default_dtype"]))


def preload(name: str) -> object:
    if name.endswith(".py"):
        return runpy.run_path(name)
    return (
        ctypes.CDLL(str(Path(name).resolve()))
        if name.endswith(".so")
        else importlib.import_module(name)
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--device", help="where to run it; by default the kind of device it failed on"
    )
    parser.add_argument(
        "--shrink", action="store_true", help="write a smaller repro of the same fault"
    )
    parser.add_argument(
        "--repeat", type=int, nargs="?", const=100, metavar="N", help="tell flaky from always wrong"
    )
    parser.add_argument(
        "--preload", action="append", default=[], help="a module, .py or .so to load first"
    )
    parser.add_argument(
        "--function", metavar="MODULE:NAME", help="what to call, for a registered API"
    )
    parser.add_argument(
        "--eager", action="store_true", help="print a compiled graph, and run it uncompiled"
    )
    options = parser.parse_args()

    script = Path(__file__)
    loaded.extend(map(preload, options.preload))
    case = Case(script.with_suffix(".data"))
    devices = {tensor["device"]["text"].partition(":")[0] for tensor in case.call["tensors"]} - {
        "cpu"
    }
    device = options.device or min(devices, default="cpu")
    function: Callable[..., Any]
    if "program" in case.record:
        function = graph = build_graph(case.record["program"], device)
        if options.eager:
            print(graph.code.strip())
        else:
            function = torch.compile(graph, dynamic=False)
    else:
        function = find_function(case.call, options.function)
    set_precision(case.call["precision"])
    print(f"{case.call['op']['name']['text']!a} on {device}, torch {torch.__version__}")
    if options.repeat:
        return int(repeat(lambda: Trial(case, function, device), options.repeat))

    def fails(case: Case) -> bool:
        try:
            return bool(Trial(case, function, device).problems)
        except (RuntimeError, IndexError):  # A slice that the kernel refuses shows nothing.
            return False

    problems = Trial(case, function, device).problems
    if problems and options.shrink:
        small = shrink(case, fails)
        if write_smaller(script, case, small):
            problems = Trial(small, function, device).problems or problems
    if (
        not problems
        and "program" in case.record
        and case.call["op"]["name"]["text"].endswith(".backward")
    ):
        print(
            "This compiles the right derivative as one graph. So it cannot show a fault of the"
            " stage aot_autograd that lies in a custom backward or in partitioning."
        )
    print("\n".join(f"FAIL {problem}" for problem in problems) or "PASS the result is right")
    return int(bool(problems))


# What --preload loads may hold the kernel under test, which must outlive the call.
loaded: list[object] = []

if __name__ == "__main__":
    try:
        sys.exit(main())
    except Exception as failure:
        print(f"could not run the call: {type(failure).__name__}: {failure}", file=sys.stderr)
        sys.exit(2)
