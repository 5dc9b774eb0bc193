"""Has a mean judged on the whole tensors, where the job takes it of each rank's shard by hand.

`from_local(F.nll_loss(scores.to_local(), labels), mesh, [Partial("avg")])` stands for the loss of
all the scores. It is that only if each rank's mean has the same weight.
"""

from collections.abc import Callable
from typing import Any

import torch

from probe import _capture
from probe._regions.watching import Run

# The specs of the sharded DTensors that this step has called `to_local` on, each with the shape of
# this rank's shard, by that shard's size.
_taken_apart: dict[int, Any] = {}


def watch_to_local(_run: Run, dtensor: Any, *_args: Any, **_kwargs: Any) -> None:
    if any(placement.is_shard() for placement in dtensor._spec.placements):
        shard = dtensor._local_tensor
        _taken_apart[shard.numel()] = dtensor._spec, shard.shape
        _capture.follow_local_means(True)


def at_end_of_step() -> None:
    _taken_apart.clear()
    _capture.follow_local_means(False)


class _Wholes:
    """Makes DTensors of the tensors of one call, in the order of its arguments and results."""

    def __init__(self, mean: Any) -> None:
        self._mean = mean
        self._first: Any = None

    def __call__(self, part: torch.Tensor, role: str) -> torch.Tensor | None:
        from torch.distributed.tensor import Partial  # noqa: PLC0415

        if self._first is None:
            self._first = self._of_first(part)
            return self._first
        first, local = self._first, self._first._local_tensor
        if role == "output 0":
            return self._mean
        if role.startswith("output"):  # The total weight.
            return self._whole(part, [Partial() if p.is_shard() else p for p in first.placements])
        if part.shape == local.shape:
            return self._whole(part, first.placements, first.shape)
        if role == "target" and all(p.is_shard(0) or p.is_replicate() for p in first.placements):
            return self._whole(part, first.placements, (first.shape[0], *part.shape[1:]))
        return part

    def _of_first(self, part: torch.Tensor) -> torch.Tensor | None:
        from torch.distributed.tensor import Shard  # noqa: PLC0415

        spec, shape = _taken_apart.get(part.numel(), (None, None))
        if spec is None or spec.mesh != self._mean.device_mesh:
            return None
        for cut, joined in zip(spec.placements, self._mean.placements, strict=True):
            if not (joined.is_partial("avg") if cut.is_shard() else cut == joined):
                return None
        if part.shape == shape:
            return self._whole(part, spec.placements, spec.shape)
        # It has been flattened, and the order of the rows does not matter to a mean.
        return self._whole(part, [Shard(0) if p.is_shard() else p for p in spec.placements])

    def _whole(self, part: torch.Tensor, placements: Any, shape: Any = None) -> torch.Tensor:
        stride = None if shape is None else torch.empty(shape, device="meta").stride()
        return type(self._mean).from_local(
            part.detach(), self._mean.device_mesh, placements, shape=shape, stride=stride
        )


def watch_from_local(run: Run, *_args: Any, **_kwargs: Any) -> None:
    if not _taken_apart:
        return
    whole = run()
    averaged = any(placement.is_partial("avg") for placement in whole.placements)
    if averaged and whole.ndim == 0 and type(whole._local_tensor) is torch.Tensor:
        _capture.record_mean_of_wholes(whole._local_tensor, _Wholes(whole))


WATCHERS: dict[str, Callable[..., None]] = {
    "DTensor.to_local": watch_to_local,
    "DTensor.from_local": watch_from_local,
}
