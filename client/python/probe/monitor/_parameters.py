"""Finds the parameters, and this rank's part of each, however the model is sharded."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import torch.distributed as dist

from probe._session import warn
from probe.monitor._job import Job, if_shared
from probe.monitor._names import Namer, parameter_targets


def _mesh_groups(tensor: torch.Tensor) -> tuple[Any, ...]:
    """Those across which a DTensor is split."""
    dtensor: Any = tensor
    return tuple(
        group
        for dimension, placement in enumerate(getattr(tensor, "placements", ()))
        if not placement.is_replicate()
        for group in if_shared(dtensor.device_mesh.get_group(dimension))
    )


class Parameter:
    """A plain one, a DTensor, or one that Megatron has split. Tensors are this rank's parts."""

    name = ""
    stage = 0
    unreduced_kind = "acc_grad"

    def __init__(self, tensor: torch.Tensor, job: Job) -> None:
        self._tensor = tensor
        self._main_grad = job.main_grad
        self.shape = tuple(tensor.shape)  # Of the whole.
        # The groups across which the weight is split, and the gradient before it is reduced.
        self.groups = self.unreduced_groups = _mesh_groups(tensor)
        self.tensor_parallel = bool(self.groups or getattr(tensor, "tensor_model_parallel", False))
        # Megatron's experts have groups of their own, and other experts have their names.
        self.expert = getattr(tensor, "allreduce", True) is False
        shared = if_shared(job.tensor_group)
        if shared and self.tensor_parallel and not self.groups and not self.expert and self.shape:
            self.groups = self.unreduced_groups = shared
            split = max(getattr(tensor, "partition_dim", 0), 0)
            parts = dist.get_world_size(job.tensor_group)
            self.shape = tuple(n * parts if d == split else n for d, n in enumerate(self.shape))
        if job.main_grad and hasattr(tensor, "grad_added_to_main_grad"):
            self.unreduced_kind = "pre_grad"

    @property
    def tensor(self) -> torch.Tensor:
        """As the optimizer knows it."""
        return self._tensor

    def cut(self, like_tensor: torch.Tensor) -> torch.Tensor:
        """This parameter's part of something that is laid out as `tensor` is."""
        return like_tensor

    def weight(self) -> torch.Tensor:
        return self.cut(self.tensor)

    def gradient(self) -> torch.Tensor | None:
        main = getattr(self.tensor, "main_grad", None) if self._main_grad else None
        gradient = self.tensor.grad if main is None else main
        return None if gradient is None else self.cut(gradient)

    def accumulator(self) -> torch.Tensor | None:
        """The leaf to whose gradient autograd adds, if it exists yet."""
        return self.tensor

    def unreduced(self, leaf: torch.Tensor, first: bool) -> torch.Tensor | None:
        """The sum so far, just after autograd has added to that gradient."""
        main = getattr(leaf, "main_grad", None) if self._main_grad else None
        if main is None or leaf.grad is None:
            return leaf.grad if main is None else main
        # Megatron's own hook has yet to move the gradient, unless a fused kernel has added it.
        added = getattr(leaf, "grad_added_to_main_grad", None)
        if added is None and (first or getattr(leaf.grad, "_probe_seen", False)):
            return leaf.grad  # Nothing has been taken from it.
        return main if added and not getattr(leaf, "zero_out_wgrad", False) else main + leaf.grad

    def note_accumulation(self, leaf: torch.Tensor) -> None:
        """Lets `unreduced` tell a running sum from a gradient that replaces a moved one."""
        unknown = hasattr(leaf, "main_grad") and not hasattr(leaf, "grad_added_to_main_grad")
        if unknown and leaf.grad is not None:
            vars(leaf.grad)["_probe_seen"] = True


class _FullyShardedParameter(Parameter):
    """Under FSDP2, which gives the module another, whole parameter while it computes."""

    def __init__(self, unit: Any, job: Job) -> None:
        super().__init__(unit.sharded_param, job)
        self._unit = unit
        self.unreduced_kind = "pre_grad"
        own = getattr(unit.mesh_info, "shard_process_group", None)
        ranks = None if own is None else dist.get_process_group_ranks(own)
        self.unreduced_groups = tuple(
            group for group in self.groups if dist.get_process_group_ranks(group) != ranks
        )
        self.tensor_parallel = bool(self.unreduced_groups)

    @property
    def tensor(self) -> torch.Tensor:
        return self._unit.sharded_param

    def accumulator(self) -> torch.Tensor | None:
        return getattr(self._unit, "_unsharded_param", None)

    def unreduced(self, leaf: torch.Tensor, first: bool) -> torch.Tensor | None:
        earlier = self._unit.unsharded_accumulated_grad
        if earlier is None or leaf.grad is None or is_partial(leaf.grad):
            return leaf.grad
        return local(earlier) + local(leaf.grad)


class _FlatParameter(Parameter):
    """Under FSDP1: the `index`-th of those that one unit has joined into a flat parameter."""

    def __init__(self, handle: Any, index: int, job: Job) -> None:
        self._flat = flat = handle.flat_param
        self._original = flat._params is not None
        super().__init__(flat._params[index] if self._original else flat, job)
        self.unreduced_kind = "pre_grad"
        self.shape = tuple(flat._shapes[index])
        self.groups = if_shared(handle.process_group) if handle.uses_sharded_strategy else ()
        self.unreduced_groups = ()
        self._index = index
        places = [i for i, padding in enumerate(flat._is_padding_mask) if not padding]
        self._start = sum(flat._numels_with_padding[: places[index]])

    @property
    def tensor(self) -> torch.Tensor:
        return self._flat._params[self._index] if self._original else self._flat

    def cut(self, like_tensor: torch.Tensor) -> torch.Tensor:
        if self._original:
            return like_tensor
        shard = self._flat._shard_param_infos[self._index]
        return like_tensor.narrow(0, shard.offset_in_shard or 0, shard.numel_in_shard or 0)

    def accumulator(self) -> torch.Tensor | None:
        return self._flat

    def unreduced(self, leaf: torch.Tensor, first: bool) -> torch.Tensor | None:
        if leaf.grad is None:
            return None
        return leaf.grad.narrow(0, self._start, math.prod(self.shape)).view(self.shape)


class _PartitionedParameter(Parameter):
    """Under DeepSpeed's ZeRO 3, which leaves the parameter itself empty between uses."""

    def __init__(self, tensor: Any, job: Job) -> None:
        super().__init__(tensor, job)
        self.shape = tuple(tensor.ds_shape)
        self.groups, self.unreduced_groups = if_shared(tensor.ds_process_group), ()
        length = tensor.ds_tensor.ds_numel
        before = dist.get_rank(tensor.ds_process_group) * length if self.groups else 0
        self._length = min(length, max(math.prod(self.shape) - before, 0))  # Without the padding.

    def cut(self, like_tensor: torch.Tensor) -> torch.Tensor:
        return like_tensor.flatten()[: self._length]

    def weight(self) -> torch.Tensor:
        return self.cut(vars(self.tensor)["ds_tensor"])


def local(tensor: torch.Tensor) -> torch.Tensor:
    return getattr(tensor, "_local_tensor", tensor)


def is_partial(tensor: torch.Tensor) -> bool:
    """Whether it is one term of a sum across ranks, from which the sum's figures do not follow."""
    return any(placement.is_partial() for placement in getattr(tensor, "placements", ()))


def fully_sharded_units(module: torch.nn.Module) -> list[Any]:
    """FSDP2's records of the parameters that it gathers for this module."""
    get_state = getattr(type(module), "_get_fsdp_state", None)
    state = get_state(module) if get_state else None
    groups = getattr(state, "_fsdp_param_groups", None)
    if groups is None:
        groups = [getattr(state, "_fsdp_param_group", None)]
    return [unit for group in groups if group is not None for unit in group.fsdp_params]


def _trainable(chunk: torch.nn.Module, job: Job) -> Iterator[tuple[str, Callable[[], Parameter]]]:
    """Each parameter's raw name, and how to make its Parameter."""
    paths = {module: f"{path}." if path else "" for path, module in chunk.named_modules()}
    units = {
        id(getattr(unit._module_info.module, unit._module_info.param_name)): unit
        for module in paths
        for unit in fully_sharded_units(module)
    }
    seen: set[int] = set()
    for module, path in paths.items():
        handle = vars(module).get("_handle")
        if (flat := getattr(handle, "flat_param", None)) is not None:
            seen.update(map(id, [flat, *(flat._params or ())]))
            for i, (name, owner, _) in enumerate(flat._param_infos):
                if (flat._params[i] if flat._params else flat).requires_grad:
                    yield paths[owner] + name, partial(_FlatParameter, handle, i, job)
        for name, tensor in module.named_parameters(recurse=False):
            if id(tensor) in seen or not tensor.requires_grad:
                continue
            seen.add(id(tensor))
            if torch.nn.parameter.is_lazy(tensor):
                warn(f"{path}{name} is not monitored, since it has no shape until a forward pass")
            elif id(tensor) in units:
                yield path + name, partial(_FullyShardedParameter, units[id(tensor)], job)
            else:
                kind = _PartitionedParameter if hasattr(tensor, "ds_tensor") else Parameter
                yield path + name, partial(kind, tensor, job)


def find_parameters(job: Job, targets: list[str]) -> tuple[list[Parameter], set[str]]:
    """Also returns the targets that were found."""
    namer, parameters, used = Namer(job.squash), [], set()
    for stage, chunk in enumerate(job.chunks):
        for raw, make in _trainable(chunk, job):
            found = parameter_targets(targets, namer, stage, raw) if targets else []
            used.update(found)
            if found or not targets:
                parameter = make()
                parameter.stage, parameter.name = stage, namer.claim(stage, namer.short(raw), raw)
                parameters.append(parameter)
    return parameters, used
