"""Small calls on which torch 2.14's own CPU kernels are inaccurate; docs/accuracy.md lists them."""

from collections.abc import Callable

import torch
import torch.nn.functional as F

BF16 = torch.bfloat16


def long_norm() -> None:
    torch._foreach_norm([torch.randn(8_000_000)])


def convolution_of_flat_pictures() -> None:
    """Each picture is of one colour, and a batch norm has made the gradients add up to 0."""
    pictures = torch.rand(8, 3, 1, 1).expand(8, 3, 200, 200).contiguous()
    grad = torch.randn(8, 16, 1, 1)
    layer = torch.nn.Conv2d(3, 16, 3, stride=2, padding=1, bias=False)
    layer(pictures).backward((grad - grad.mean(0)).expand(8, 16, 100, 100).contiguous())


def frequent_token() -> None:
    table = torch.zeros(50, 8, dtype=BF16, requires_grad=True)
    tokens = torch.randint(50, (4000,)) * (torch.rand(4000) < 0.1)
    F.embedding(tokens, table).backward(torch.randn(4000, 8, dtype=BF16))


def gradient_at_nan() -> None:
    x = torch.randn(128)
    x[0] = torch.nan
    F.hardtanh(x.requires_grad_()).backward(torch.ones(128))


def grid_sample(dims: int) -> None:
    image = torch.randn(1, 1, *[40] * dims, dtype=BF16, requires_grad=True)
    grid = torch.empty(1, *[8] * dims, dims, dtype=BF16).uniform_(-1, 1)
    F.grid_sample(image, grid, mode="nearest", align_corners=False).sum().backward()


def histogram() -> None:
    torch.histc(torch.linspace(0.01, 0.1, 300, dtype=BF16), 100, -9, 1)


def matrix_exponential() -> None:
    torch.linalg.matrix_exp(torch.randn(5, 5, dtype=BF16) * 4)


def layer_norm_of_one_element() -> None:
    F.layer_norm(torch.randn(50, 1, dtype=BF16) * 8, (1,))


def layer_norm_of_many_rows() -> None:
    layer, x = torch.nn.LayerNorm(8, dtype=BF16), torch.randn(2000, 8, dtype=BF16)
    layer(x).backward(torch.ones_like(x))


def batch_norm_with_high_momentum() -> None:
    torch.nn.BatchNorm1d(8, momentum=0.997, dtype=BF16)(torch.randn(16, 8, dtype=BF16) / 100)


def gate_near_one() -> None:
    x = torch.linspace(4, 7, 64, dtype=BF16, requires_grad=True)
    F.glu(x).backward(torch.ones(32, dtype=BF16))


def hard_sigmoid_in_float64() -> None:
    F.hardsigmoid(torch.randn(64, dtype=torch.float64, requires_grad=True)).sum().backward()


def wide_margins() -> None:
    x = torch.linspace(-14, 3, 64, dtype=torch.float16, requires_grad=True)
    F.soft_margin_loss(x, torch.ones_like(x)).backward()


def fractional_pooling() -> None:
    F.fractional_max_pool3d(torch.randn(4, 8, 23, 23, 23, dtype=BF16), 2, output_size=13)


INACCURACIES: dict[str, Callable[[], None]] = {
    "aten::_foreach_norm.Scalar": long_norm,
    "aten::convolution_backward": convolution_of_flat_pictures,
    "aten::embedding_dense_backward": frequent_token,
    "aten::fractional_max_pool3d": fractional_pooling,
    "aten::glu_backward": gate_near_one,
    "aten::grid_sampler_2d": lambda: grid_sample(2),
    "aten::grid_sampler_2d_backward": lambda: grid_sample(2),
    "aten::grid_sampler_3d": lambda: grid_sample(3),
    "aten::grid_sampler_3d_backward": lambda: grid_sample(3),
    "aten::hardsigmoid_backward": hard_sigmoid_in_float64,
    "aten::hardtanh_backward": gradient_at_nan,
    "aten::histc": histogram,
    "aten::linalg_matrix_exp": matrix_exponential,
    "aten::native_batch_norm": batch_norm_with_high_momentum,
    "aten::native_layer_norm": layer_norm_of_one_element,
    "aten::native_layer_norm_backward": layer_norm_of_many_rows,
    "aten::soft_margin_loss": wide_margins,
    "aten::soft_margin_loss_backward": wide_margins,
}
