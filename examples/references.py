"""References for a job's own kernels: `probe-server --load-library examples/references.py`."""

import torch

import probe


@probe.reference("mylib::swiglu")
def swiglu(x: torch.Tensor, dim: int) -> torch.Tensor:
    """For an operator. Its arguments come in the schema's order, as float64."""
    gate, value = x.chunk(2, dim)
    return gate * gate.sigmoid() * value


@probe.reference("kernels.scale_rows_")
def scale_rows_(x: torch.Tensor, scales: torch.Tensor, bias: float = 0.0) -> None:
    """For a function that the job registers with register_custom_api. It works in place."""
    x.mul_(scales[:, None]).add_(bias)
