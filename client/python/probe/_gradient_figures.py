"""What task grad_probe keeps of one gradient. All but the checksum is worked out on its device."""

import ctypes
import itertools
import math
import zlib
from collections.abc import Sequence

import torch

from probe import _capture
from probe.monitor._readings import Stream
from probe.monitor._samples import Key, Sampler

# Bounds the memory of temporaries. It is a multiple of 8, so that each piece fills whole bytes.
_PIECE = 1 << 24
# Multiplying by it gathers the lowest bits of a word's eight bytes in the top byte.
_GATHER = 0x0102040810204080


def _pieces(gradient: torch.Tensor) -> Sequence[torch.Tensor]:
    return gradient.reshape(-1).split(_PIECE)


def _widened(piece: torch.Tensor) -> torch.Tensor:
    return piece if piece.dtype == torch.float64 else piece.float()


def statistics(gradient: torch.Tensor) -> list[float]:
    """Its maximum, minimum and norm."""
    sample = Sampler(_capture.Meter()).take(Key(Stream.REDUCED_GRADIENT, "", ""), gradient)
    sample.rows = [row.tolist() if isinstance(row, torch.Tensor) else row for row in sample.rows]
    reading = sample.finish()
    if reading.statistics is None:
        raise ValueError("its values cannot be read")
    return [reading.value(op) for op in ("max", "min", "norm")]


def checksum(gradient: torch.Tensor) -> str:
    """msprobe's "MD5": the CRC-32 of the elements as float32."""
    crc = 0
    for piece in _pieces(gradient):
        host = piece.float().cpu().contiguous()
        crc = zlib.crc32(ctypes.string_at(host.data_ptr(), host.nbytes), crc)
    return f"{crc:08x}"


def interval_names(bounds: Sequence[float]) -> list[str]:
    ends = ["-inf", *map(str, bounds)]
    return [f"({a}, {b}]" for a, b in itertools.pairwise(ends)] + [f"({ends[-1]}, inf)", "=0"]


def _rounded_down(bound: float, dtype: torch.dtype) -> float:
    """A number of this type is at most `bound` just when it is at most the result."""
    near = torch.tensor(float(bound), dtype=dtype, device="cpu")
    return (near.nextafter(near.new_tensor(-math.inf)) if near.item() > bound else near).item()


def interval_shares(gradient: torch.Tensor, bounds: Sequence[float]) -> list[float]:
    """One for each of `interval_names`. A NaN is in none."""
    totals = [0] * (len(bounds) + 2)
    for piece in map(_widened, _pieces(gradient)):
        limits = [*(_rounded_down(bound, piece.dtype) for bound in bounds), math.inf]
        counts = [piece.le(limit).count_nonzero() for limit in limits]
        counts.append(piece.eq(0).count_nonzero())
        totals = [a + b for a, b in zip(totals, torch.stack(counts).tolist(), strict=True)]
    *up_to, zeros = totals
    within = [high - low for low, high in itertools.pairwise([0, *up_to])]
    return [count / max(gradient.numel(), 1) for count in (*within, zeros)]


def _bits(mask: torch.Tensor) -> torch.Tensor:
    if spare := -len(mask) % 8:
        mask = torch.cat([mask, mask.new_zeros(spare)])
    return mask.view(torch.int64).mul_(_GATHER).bitwise_right_shift_(56).to(torch.uint8)


def packed_signs(gradient: torch.Tensor) -> torch.Tensor:
    """On the host, as docs/gradients.md specifies them."""
    if gradient.numel() == 0:
        return torch.empty((1, 0), dtype=torch.uint8, device="cpu")
    rows, plain = [], True
    for piece in map(_widened, _pieces(gradient)):
        above, below = piece.le(0).logical_not_(), piece.ge(0).logical_not_()
        plain = plain and int(above.ne(below).count_nonzero()) == len(piece)
        rows.append(torch.stack([_bits(above), _bits(below)]).cpu())
    return torch.cat(rows, 1)[: 1 if plain else 2]


def bool_signs(gradient: torch.Tensor) -> torch.Tensor:
    """On the host, as msprobe keeps them."""
    return torch.cat([_widened(p).gt(0).cpu() for p in _pieces(gradient)]).view(gradient.shape)
