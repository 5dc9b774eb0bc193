"""What set_monitor was given, and where this rank stands in the job."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist

from probe import _identity


def has_peers() -> bool:
    return _identity.has_process_group() and dist.get_world_size() > 1


def rank_in(group: Any) -> int:
    """0 without a group."""
    return max(dist.get_rank(group), 0) if group is not None and has_peers() else 0


def if_shared(group: Any) -> tuple[Any, ...]:
    """The group, if it has other ranks."""
    return (group,) if group is not None and has_peers() and dist.get_world_size(group) > 1 else ()


@dataclass(frozen=True)
class Job:
    chunks: list[torch.nn.Module]
    optimizer: Any
    micro_batches: int
    main_grad: bool
    squash: bool
    rank: int
    world_size: int
    # Process groups, or None.
    pipeline_group: Any
    tensor_group: Any
    data_group: Any
