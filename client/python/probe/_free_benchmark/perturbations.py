"""The three changes to a tensor's values. Each gives None for a tensor that it cannot change."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

from probe._free_benchmark.agreement import NOISE

_WORDS = {2: torch.int16, 4: torch.int32, 8: torch.int64}


def _with_bits(x: Tensor, change: Callable[[Tensor], Tensor]) -> Tensor:
    return change(x.view(_WORDS[x.element_size()])).view(x.dtype)


def _where(chosen: Tensor, changed: Tensor, x: Tensor) -> Tensor | None:
    chosen = chosen & x.isfinite() & changed.isfinite()
    return torch.where(chosen, changed, x) if chosen.any() else None


def add_noise(x: Tensor) -> Tensor | None:
    if x.dtype not in NOISE:
        return None
    noisy = x + NOISE[x.dtype]
    # Where the noise rounds away, the next number out from zero takes its place.
    noisy = torch.where(noisy == x, _with_bits(x, lambda bits: bits + 1), noisy)
    return _where(x.abs() > NOISE[x.dtype] ** 0.5, noisy, x)


def bit_noise(x: Tensor) -> Tensor | None:
    if x.dtype not in NOISE or not (x.abs() >= NOISE[x.dtype]).any():
        return None
    return _where(x.abs() > torch.finfo(x.dtype).tiny, _with_bits(x, lambda bits: bits ^ 1), x)


def change_value(x: Tensor) -> Tensor | None:
    if x.numel() == 0 or x.shape[:2].numel() < 2:
        return None
    first, last = (0, 0)[: x.dim()], (-1, -1)[: x.dim()]
    swapped = x.clone()
    swapped[first], swapped[last] = x[last], x[first]
    return swapped


PERTURBATIONS = {"add_noise": add_noise, "bit_noise": bit_noise, "change_value": change_value}
