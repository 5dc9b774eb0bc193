"""Whether two results of one call agree, by msprobe's ratio test."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

# msprobe's constants. Any other dtype gets those of float32.
NOISE = {torch.bfloat16: 1e-4, torch.float16: 1e-6, torch.float32: 1e-8, torch.float64: 1e-16}
_RATIO_LIMITS = {torch.bfloat16: 1.004, torch.float16: 1.002}
_LEAST_NOISE = 2.0**-14
BACKWARD_FLOOR = 1e-3

# Elements at a time, which bounds the temporaries.
_PIECE = 1 << 22


def floor_of(dtype: torch.dtype) -> float:
    return math.sqrt(NOISE.get(dtype, NOISE[torch.float32]))


def ratio_limit(dtype: torch.dtype) -> float:
    return _RATIO_LIMITS.get(dtype, 1.0002)


def rounding_allowance(dtype: torch.dtype, backward: bool, staged: bool) -> float:
    """What a sound API, which may round several times, is off by for its result's size."""
    steps = (4 if backward else 2) * (4 if staged else 1)
    return max(steps * torch.finfo(dtype).eps, _LEAST_NOISE)


def perturbation_allowance(dtype: torch.dtype, backward: bool) -> float:
    """How far a stable API moves when its input's last digit does: by half of a 16-bit type's."""
    forward = math.sqrt(2 * torch.finfo(dtype).eps) if dtype.itemsize < 4 else _LEAST_NOISE
    return 2 * forward if backward else forward


@dataclass(frozen=True)
class Ratio:
    value: float = 1.0  # Infinite if only one side is a NaN or an infinity.
    flipped: bool = False


def _pieces(*tensors: Tensor) -> Iterator[list[Tensor]]:
    """Whole rows, unless those are too long. On the last one's device, in float32 at least."""
    if tensors[0].numel() == 0:
        return
    wide = any(tensor.dtype == torch.float64 for tensor in tensors)
    device, dtype = tensors[-1].device, torch.float64 if wide else torch.float32
    width = tensors[0].shape[-1] if tensors[0].dim() > 1 and tensors[0].shape[-1] <= _PIECE else 1
    for piece in zip(*(t.reshape(-1, width).split(_PIECE // width) for t in tensors), strict=True):
        yield [part.to(device).to(dtype) for part in piece]


def _sizes(piece: Tensor, least: float) -> Tensor:
    """What each element's noise scales with: one near zero is a difference of larger terms."""
    sizes = piece.abs().nan_to_num_(0, 0)
    largest = sizes.amax(1, keepdim=True).clamp_(min=torch.finfo(sizes.dtype).tiny)
    of_row = (sizes / largest).square_().mean(1, keepdim=True).sqrt_() * largest
    return torch.maximum(sizes, of_row.clamp_(min=least))


def typical_size(tensor: Tensor) -> float:
    """The root mean square of the elements that are finite and not zero."""
    count, norm = 0, 0.0
    for (piece,) in _pieces(tensor):
        sizes = piece.abs().nan_to_num(0, 0)
        if (largest := sizes.max().item()) > 0:
            count += int(sizes.count_nonzero())
            norm = math.hypot(norm, largest * (sizes / largest).square().sum().item() ** 0.5)
    return norm / math.sqrt(max(count, 1))


def _differ_in_kind(a: Tensor, b: Tensor) -> Tensor:
    """Where either is not finite, and the other is not the same."""
    return ~((a.isfinite() & b.isfinite()) | (a == b) | (a.isnan() & b.isnan()))


def ratio(
    original: Tensor, other: Tensor, floor: float, allowance: float, beside: Tensor | None = None
) -> Ratio:
    """msprobe's ratio, over the elements that have moved by more than noise.

    Noise is `allowance` times the size of the element, of its row or of the tensor, whichever is
    largest, in `original` or in `beside`.
    """
    typical = typical_size(original) if allowance else 0.0
    worst, flipped = 1.0, False
    for a, *besides, b in _pieces(original, *([] if beside is None else [beside]), other):
        if _differ_in_kind(a, b).any():
            return Ratio(math.inf)
        moved = torch.ones_like(a, dtype=torch.bool)
        for values in (a, *besides):
            moved &= (a - b).abs_() > allowance * _sizes(values, typical)
        if moved.any():
            was, now = a[moved].cpu().double(), b[moved].cpu().double()
            quotients = was.abs().clamp(min=floor) / now.abs().clamp(min=floor)
            worst = max(worst, quotients.max().item(), quotients.reciprocal().max().item())
            flipped = flipped or bool((was * now < -(floor**2)).any())
    return Ratio(worst, flipped)


def same_number(a: object, b: object) -> bool:
    """For results that are no tensors."""
    if isinstance(a, float) and isinstance(b, float):
        return math.isclose(a, b, rel_tol=1e-9) or (math.isnan(a) and math.isnan(b))
    return a == b if isinstance(a, int) else True
