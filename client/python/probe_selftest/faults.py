"""Faulty kernels that can be planted on any device, to prove that probe would see one there."""

import contextlib
import warnings
from collections.abc import Iterator
from typing import Any

import torch

aten = torch.ops.aten

# Each computes the right result with the operator's `out=` form, which has a kernel of its own.


def _scaled(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    # It is large enough to show where the device is allowed TF32.
    return aten.mm.out(a, b, out=a.new_empty(len(a), b.shape[1])).mul_(1.05)


def _tail_not_computed(gradient: torch.Tensor, x: torch.Tensor, **kwargs: Any) -> torch.Tensor:
    result = aten.gelu_backward.grad_input(gradient, x, grad_input=x.new_empty(x.shape), **kwargs)
    result.view(-1)[-3:] = 0
    return result


def _one_wrong_element(
    bias: torch.Tensor, a: torch.Tensor, b: torch.Tensor, **kwargs: Any
) -> torch.Tensor:
    result = aten.addmm.out(bias, a, b, out=a.new_empty(len(a), b.shape[1]), **kwargs)
    result.view(-1)[result.numel() // 2].add_(1)
    return result


KERNELS = {
    "aten::mm": _scaled,
    "aten::gelu_backward": _tail_not_computed,
    "aten::addmm": _one_wrong_element,
}


@contextlib.contextmanager
def planted(op: str, device: torch.device) -> Iterator[None]:
    library = torch.library.Library("aten", "IMPL")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            key = torch._C._dispatch_key_for_device(device.type)
            library.impl(op.removeprefix("aten::"), KERNELS[op], key)
        yield
    finally:
        library._destroy()
