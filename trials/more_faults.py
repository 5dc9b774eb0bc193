"""More kernel faults, of other kinds and sizes than those of faults.py, with their causes."""

import itertools
from collections.abc import Callable
from typing import Any

import torch

from trials.faults import Fault, Kernel, narrow_accumulator, truncate

ATTENTION = "aten::_scaled_dot_product_flash_attention_for_cpu"


def spoiling(change: Callable[[torch.Tensor], object], result: int = 0) -> Kernel:
    """A kernel that computes the right results and then changes one of them in place."""

    def kernel(sound: Kernel, *args: Any, **kwargs: Any) -> Any:
        results = sound(*args, **kwargs)
        spoilt = results[result] if isinstance(results, tuple) else results
        if spoilt is not None:
            change(spoilt)
        return results

    return kernel


def on_call(number: int, kernel: Kernel) -> Kernel:
    calls = itertools.count()
    return lambda sound, *a, **k: (
        kernel(sound, *a, **k) if next(calls) == number else sound(*a, **k)
    )


def flipping(bit: int) -> Kernel:
    def flip(out: torch.Tensor) -> None:
        words = out.view(-1).view(torch.int32 if out.element_size() == 4 else torch.int16)
        words[out.view(-1).abs().argmax()] ^= 1 << bit

    return spoiling(flip)


def softmax_sum_in_bfloat16(sound: Kernel, x: torch.Tensor, dim: int, widen: bool) -> torch.Tensor:
    shifted = x - x.amax(dim, keepdim=True)
    total = torch.zeros_like(shifted[..., 0], dtype=torch.bfloat16)
    for column in shifted.exp().unbind(dim):
        total += column.bfloat16()
    return shifted - total.float().log()[..., None]


def product_in_bfloat16_steps(sound: Kernel, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    total = sound(a[:, :2], b[:2])
    for k in range(2, a.shape[1], 2):
        total += sound(a[:, k : k + 2], b[k : k + 2])
    return total


def truncating_cast(sound: Kernel, x: Any, **kwargs: Any) -> Any:
    if not torch.is_tensor(x):  # torch casts a Python number through this operator too.
        return torch.full((), x, dtype=kwargs["dtype"])
    narrowing = x.dtype == torch.float32 and kwargs.get("dtype") == torch.bfloat16
    return sound(truncate(x, 16) if narrowing else x, **kwargs)


def duplicates_overwrite(
    sound: Kernel, grad: torch.Tensor, ids: torch.Tensor, rows: int, *_: Any
) -> Any:
    table = grad.new_zeros(rows, grad.shape[-1])
    table[ids.flatten()] = grad.flatten(0, -2)
    return table


def input_as_scratch(sound: Kernel, grad: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    result = sound(grad, *args, **kwargs)
    grad.view(-1)[:8] = 0
    return result


def running_deviation(sound: Kernel, x: torch.Tensor, *args: Any) -> Any:
    variance, momentum = args[3], args[5]
    updated = variance * (1 - momentum) + x.std((0, 2, 3)) * momentum
    results = sound(x, *args)
    variance.copy_(updated)
    return results


def small_values_flushed(out: torch.Tensor) -> None:
    out.masked_fill_(out.abs() < 1e-12, 0)


# name: the fault, and the cause that it should get; None where no named cause describes it.
MORE_FAULTS: dict[str, tuple[Fault, str | None]] = {
    "bias_of_50_ppm": (
        Fault("aten::addmm", "small", spoiling(lambda x: x.mul_(1 + 5e-5))),
        "constant_scale",
    ),
    "bias_of_1_percent_in_bf16": (
        Fault("aten::mm", "small", spoiling(lambda x: x.mul_(1.01)), bf16=True),
        "constant_scale",
    ),
    "doubled_gradient": (
        Fault("aten::nll_loss_backward", "small", spoiling(lambda x: x.mul_(2))),
        "constant_scale",
    ),
    "halved_update": (
        Fault("aten::addcdiv_", "small", lambda sound, *a, value: sound(*a, value=value / 2)),
        "constant_scale",
    ),
    "offset_activation": (
        Fault("aten::silu", "cnn", spoiling(lambda x: x.add_(1e-4))),
        "constant_offset",
    ),
    "low_bit_flipped": (Fault("aten::gelu", "small", flipping(9)), "isolated_elements"),
    "bit_flipped_in_bf16": (
        Fault("aten::gelu", "small", flipping(3), bf16=True),
        "isolated_elements",
    ),
    "last_bit_flipped_in_a_copy": (Fault("aten::cat", "small", flipping(0)), "isolated_elements"),
    "one_call_corrupt": (Fault("aten::mm", "small", on_call(5, flipping(20))), "isolated_elements"),
    "tile_skipped": (
        Fault("aten::mm", "small", spoiling(lambda x: x[16:32, 16:32].zero_())),
        "block_not_computed",
    ),
    "last_columns_skipped": (
        Fault("aten::addmm", "small", spoiling(lambda x: x[:, -2:].zero_())),
        "tail_not_computed",
    ),
    "nan_from_nowhere": (
        Fault(
            "aten::native_layer_norm_backward",
            "small",
            spoiling(lambda x: x[5:6].fill_(torch.nan), 1),
        ),
        "nan_made",
    ),
    "second_moments_flushed": (
        Fault("aten::addcmul_", "small", spoiling(small_values_flushed)),
        "flushed_to_zero",
    ),
    "bf16_convolution": (
        Fault(
            "aten::convolution",
            "cnn",
            lambda sound, x, w, b, *a: sound(*(t.bfloat16().float() for t in (x, w, b)), *a),
        ),
        "reduced_precision",
    ),
    "half_precision_root": (
        Fault("aten::sqrt", "small", spoiling(lambda x: x.copy_(truncate(x, 13)))),
        "reduced_precision",
    ),
    "truncating_cast": (
        Fault("aten::_to_copy", "small", truncating_cast, bf16=True),
        "reduced_precision",
    ),
    "float32_sum_in_bf16": (
        Fault(
            "aten::sum.dim_IntList",
            "small",
            lambda s, x, *a, **k: narrow_accumulator(s, x.bfloat16(), *a, **k).float(),
        ),
        "narrow_accumulator",
    ),
    "product_in_bf16_steps": (
        Fault("aten::mm", "small", product_in_bfloat16_steps, bf16=True),
        "narrow_accumulator",
    ),
    "softmax_sum_in_bf16": (Fault("aten::_log_softmax", "small", softmax_sum_in_bfloat16), None),
    "causal_mask_ignored": (
        Fault(ATTENTION, "small", lambda sound, q, k, v, *_, **kw: sound(q, k, v, **kw)),
        "wrong_argument",
    ),
    "attention_scale_off_in_bf16": (
        Fault(ATTENTION, "small", lambda sound, *a, **_: sound(*a, scale=0.2), bf16=True),
        None,
    ),
    "attention_gradient_swapped": (
        Fault(ATTENTION + "_backward", "small", spoiling(lambda x: x.copy_(x.flip(1)), 1)),
        "misplaced_elements",
    ),
    "bias_dropped": (
        Fault("aten::convolution", "cnn", lambda sound, x, w, _, *a: sound(x, w, None, *a)),
        "wrong_argument",
    ),
    "wrong_epsilon_in_bf16": (
        Fault("aten::native_group_norm", "cnn", lambda sound, *a: sound(*a[:-1], 1e-2), bf16=True),
        "wrong_argument",
    ),
    "wrong_momentum": (
        Fault("aten::lerp_.Scalar", "small", lambda sound, a, b, w: sound(a, b, w * 1.001)),
        "constant_scale",
    ),
    "running_deviation": (Fault("aten::native_batch_norm", "cnn", running_deviation), None),
    "duplicates_overwrite": (
        Fault("aten::embedding_dense_backward", "small", duplicates_overwrite),
        None,
    ),
    "pool_index_off_by_one": (
        Fault(
            "aten::max_pool2d_with_indices", "cnn", spoiling(lambda x: x.sub_(1).clamp_(min=0), 1)
        ),
        None,
    ),
    "input_as_scratch": (Fault("aten::gelu_backward", "small", input_as_scratch), "input_changed"),
    "dropout_keeps_too_few": (
        Fault("aten::bernoulli_.float", "cnn", lambda sound, x, p, **k: sound(x, p - 0.1, **k)),
        "wrong_distribution",
    ),
}
