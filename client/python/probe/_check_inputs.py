"""Makes a call's inputs: the dump's own tensors, or else ones with their statistics."""

import math
import zlib
from collections.abc import Callable
from typing import Any

import torch

from probe._check_records import Described, Record, replace

Generator = torch.Generator


def _range(tensor: Described) -> tuple[float, float]:
    """Of its finite values. What the dump does not say is taken to be of ordinary size."""
    known = [
        next((x for x in map(tensor.statistic, names) if x is not None and math.isfinite(x)), None)
        for names in (("finite_min", "min"), ("finite_max", "max"))
    ]
    match known:
        case [float() as low, float() as high]:
            return min(low, high), max(low, high)
        case [float() as low, None]:
            return low, low + max(1.0, abs(low) / 2)
        case [None, float() as high]:
            return high - max(1.0, abs(high) / 2), high
    return (-1.0, 1.0) if tensor.dtype.is_floating_point else (0.0, 1.0)


def _reals(tensor: Described, count: int, random: Generator) -> torch.Tensor:
    low, high = _range(tensor)
    wide = tensor.dtype == torch.float64 or max(-low, high) > 1e37
    dtype = torch.float64 if wide else torch.float32
    mean, norm = tensor.statistic("mean"), tensor.statistic("norm")
    variance = math.nan if mean is None or norm is None else norm * norm / count - mean * mean
    if mean is not None and 0 < variance < math.inf:
        values = torch.randn(count, dtype=dtype, generator=random) * math.sqrt(variance) + mean
    else:
        share = torch.rand(count, dtype=dtype, generator=random)
        values = low * (1 - share) + high * share
    values.clamp_(low, high)
    least, greatest = tensor.statistic("min"), tensor.statistic("max")
    values[0] = least if least == -math.inf else low
    values[-1] = greatest if greatest == math.inf else high
    if greatest is not None and math.isnan(greatest):
        values[count // 2] = math.nan
    return values


def _integers(tensor: Described, count: int, random: Generator) -> torch.Tensor:
    # msprobe rounds its bounds to float32, which can take them out of the type.
    limits = torch.iinfo(torch.uint8 if tensor.dtype == torch.bool else tensor.dtype)
    low, high = (int(min(max(x, limits.min, -(2**61)), limits.max, 2**61)) for x in _range(tensor))
    values = torch.randint(low, high + 1, (count,), generator=random)
    values[0], values[-1] = low, high
    return values


def generate(tensor: Described, random: Generator) -> torch.Tensor:
    """Its first element is the recorded minimum, and its last the maximum."""
    count, dtype = tensor.shape.numel(), tensor.dtype
    if dtype.is_complex:  # Its statistics are those of the moduli.
        moduli = _reals(tensor, count, random)
        values = torch.polar(moduli, torch.rand(count, generator=random).to(moduli) * math.tau)
    else:
        values = (_reals if dtype.is_floating_point else _integers)(tensor, count, random)
    return values.to(dtype).view(tensor.shape)


def _distinct(index: torch.Tensor, dim: int, random: Generator) -> None:
    """Which of two writes to one place wins is undefined, so no place is named twice."""
    if index.dtype not in (torch.int32, torch.int64) or index.dim() == 0:
        return
    rows = index.movedim(dim, -1)
    low, length = int(index.min()), rows.shape[-1]
    span = max(int(index.max()) - low + 1, 1)
    if span < length:
        return
    spacing = span // length
    order = torch.rand(rows.shape, generator=random).argsort(-1)
    rows.copy_(low + order * spacing + torch.randint(spacing, rows.shape, generator=random))


def _positive_definite(matrix: torch.Tensor) -> None:
    wide = matrix.to(torch.complex128 if matrix.is_complex() else torch.float64)
    matrix.copy_(wide @ wide.mH / wide.shape[-1] + torch.eye(wide.shape[-1]))


def _make_valid(
    api: str, argument: Callable[[int, str], Any], generated: set[int], random: Generator
) -> None:
    """Meets the conditions that a range does not express. `generated` holds tensors' ids."""

    def mend(position: int, keyword: str, change: Callable[[torch.Tensor], object]) -> None:
        value = argument(position, keyword)
        for tensor in value if isinstance(value, tuple) else [value]:
            if id(tensor) in generated:
                change(tensor)

    def classes(target: torch.Tensor) -> None:
        if not target.is_floating_point() and (ignored := int(target.min())) < 0:
            target.copy_(target.abs() % (max(int(target.max()), 0) + 1)).view(-1)[0] = ignored

    def non_zero(divisor: torch.Tensor) -> None:
        if not divisor.is_floating_point():
            divisor.masked_fill_(divisor == 0, 1)

    def ascending(values: torch.Tensor) -> None:
        values.copy_(values.sort().values)

    match api.strip("_"):
        case "cross_entropy" | "nll_loss":
            mend(1, "target", classes)
        case "scatter" | "index_copy":
            mend(
                2, "index", lambda i: _distinct(i, argument(1, "dim") if i.dim() > 1 else 0, random)
            )
        case "index_put" | "setitem" | "put":
            mend(1, "indices", lambda index: _distinct(index.view(-1), 0, random))
        case "max_unpool1d" | "max_unpool2d" | "max_unpool3d":
            mend(1, "indices", lambda index: _distinct(index.flatten(2), -1, random))
        case "embedding_bag":
            mend(2, "offsets", ascending)
        case "searchsorted":
            mend(0, "sorted_sequence", ascending)
        case "bucketize":
            mend(1, "boundaries", ascending)
        case "cholesky" | "cholesky_ex":
            mend(0, "input", _positive_definite)
        case "div" | "divide" | "floor_divide" | "floordiv" | "fmod" | "remainder" | "mod":
            mend(1, "other", non_zero)


def make_inputs(record: Record) -> tuple[list[Any], dict[str, Any]]:
    """On the CPU. They depend on the record alone, not on what ran before or in which process."""
    random = torch.Generator().manual_seed(zlib.crc32(record.name.encode(errors="replace")))
    generated: set[int] = set()

    def make(described: Described) -> torch.Tensor:
        tensor = described.real() if described.known else generate(described, random)
        if not described.known:
            generated.add(id(tensor))
        return tensor

    args, kwargs = replace([record.args, record.kwargs], Described, make)
    if not record.call["gradient"]:
        _make_valid(
            record.api.rpartition(".")[2],
            lambda position, keyword: (
                args[position] if position < len(args) else kwargs.get(keyword)
            ),
            generated,
            random,
        )
    return args, kwargs
