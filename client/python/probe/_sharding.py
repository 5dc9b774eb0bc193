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

from probe._events import data_parallel

_Placement = dict[str, object]

# By a word in the name of the module whose handler has taken an operator over, and then by a word
# in the operator's name.
_NOT_PLAIN = {
    (
        "parallel.loss",
        "backward",
    ): "loss_parallel gives the gradient of the softmax with the loss's",
    ("_attention", "attention"): "context parallelism may hold the sequence in another order",
}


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
    if any(
        list(e.mesh_dims) != sorted(e.mesh_dims) for e in getattr(spec, "shard_order", None) or ()
    ):
        return ""  # The mesh's dimensions cut the tensor in another order than their own.
    return _of_layout(spec.mesh, tuple(spec.placements), tuple(spec.shape))


@functools.lru_cache(maxsize=256)
def _is_shared(mesh: Any) -> bool:
    return mesh.size() > 1 and mesh.get_coordinate() is not None


def why_not_plain(operator: str, dtensor: Any) -> str | None:
    """Why the call need not equal the plain operator, or "". None if no other rank has a part."""
    if not _is_shared(dtensor._spec.mesh):
        return None
    for (in_module, in_name), why in _NOT_PLAIN.items():
        if in_name in operator and any(
            in_module in handler.__module__ and taken._schema.name == operator
            for taken, handler in dtensor._op_dispatcher._custom_op_handlers.items()
        ):
            return why
    return ""


def of_own() -> str:
    """For a tensor that this rank holds whole, and that no other rank's need agree with."""
    whole: _Placement = {"kind": "KIND_REPLICATE", "size": 1, "coordinate": 0}
    return _text([whole], [torch.distributed.get_rank()])


def _over_group(group: torch.distributed.ProcessGroup, placement: _Placement) -> str:
    ranks = torch.distributed.get_process_group_ranks(group)
    return _text([{**placement, "size": len(ranks), "coordinate": group.rank()}], ranks)


def of_replicas(wrapper: torch.nn.parallel.DistributedDataParallel) -> tuple[str, list[object]]:
    """Describes the wrapper's parameters, and lists those that it has been told to leave alone."""
    data_parallel.wrappers[wrapper] = None  # It may be older than the import of probe.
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
