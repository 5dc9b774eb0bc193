"""Describes how several ranks hold one tensor, as a probe.v1.Sharding in JSON.

Capture calls these functions. None of them communicates, and each returns "" for a tensor that it
cannot describe.
"""

import functools
import hashlib
import json
import sys
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed

_Placement = dict[str, object]


def _text(placements: list[_Placement], ranks: object, shape: Sequence[int] = ()) -> str:
    mesh = hashlib.blake2b(repr(ranks).encode(), digest_size=8).hexdigest()
    return json.dumps({"placements": placements, "shape": list(shape), "mesh": mesh})


def _placement(placement: Any) -> _Placement:
    name = type(placement).__name__
    if name in ("Shard", "_StridedShard"):
        blocks = int(getattr(placement, "split_factor", 0))
        return {"kind": "KIND_SHARD", "dim": placement.dim, "blocks": blocks}
    if name == "Replicate":
        return {"kind": "KIND_REPLICATE"}
    if name == "Partial":
        return {"kind": "KIND_PARTIAL", "reduction": placement.reduce_op}
    if name == "_NormPartial":
        return {"kind": "KIND_PARTIAL", "reduction": f"norm {placement.norm_type}"}
    return {}


@functools.lru_cache(maxsize=4096)
def _of_layout(mesh: Any, placements: tuple[Any, ...], shape: tuple[int, ...]) -> str:
    coordinates = mesh.get_coordinate()
    if coordinates is None:  # This rank is not in the mesh.
        return ""
    described = []
    cuts = [1] * len(shape)
    for placement, size, coordinate in zip(placements, mesh.shape, coordinates, strict=True):
        fields = _placement(placement)
        described.append({**fields, "size": size, "coordinate": coordinate})
        if "dim" in fields:
            cuts[placement.dim] *= size * getattr(placement, "split_factor", 1)
    # A text that needs no shape serves every length of sequence, and so is sent only once.
    even = all(size % count == 0 for size, count in zip(shape, cuts, strict=True))
    return _text(described, mesh.mesh.tolist(), () if even else shape)


def of_dtensor(spec: Any) -> str:
    """`spec` is a DTensor's `_spec`."""
    return _of_layout(spec.mesh, tuple(spec.placements), tuple(spec.shape))


def _over_group(group: torch.distributed.ProcessGroup, placement: _Placement) -> str:
    ranks = torch.distributed.get_process_group_ranks(group)
    return _text([{**placement, "size": len(ranks), "coordinate": group.rank()}], ranks)


def of_replicas(wrapper: torch.nn.parallel.DistributedDataParallel) -> tuple[str, list[object]]:
    """Describes the wrapper's parameters, and lists those that it has been told to leave alone."""
    ignored = wrapper.parameters_to_ignore
    alone: list[object] = [p for name, p in wrapper.module.named_parameters() if name in ignored]
    return _over_group(wrapper.process_group, {"kind": "KIND_REPLICATE"}), alone


def of_partition(parameter: Any) -> str:
    """For a parameter that Megatron has marked as `tensor_model_parallel`."""
    state = sys.modules.get("megatron.core.parallel_state")
    if state is None:
        return ""
    # The ranks of an expert-parallel group hold different experts under one name.
    if not getattr(parameter, "allreduce", True):
        return ""
    placement = {
        "kind": "KIND_SHARD",
        "dim": parameter.partition_dim % parameter.dim(),
        "blocks": parameter.partition_stride,
    }
    return _over_group(state.get_tensor_model_parallel_group(), placement)
