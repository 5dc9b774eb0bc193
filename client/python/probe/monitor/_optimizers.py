"""Finds a parameter's state and reduced gradient, in torch's optimizers and in wrapped ones.

Megatron's and DeepSpeed's are known by their attributes, so subclasses and variants are too.
"""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from probe.monitor._job import Job, if_shared
from probe.monitor._parameters import Parameter, local


@dataclass(frozen=True)
class Moments:
    """This rank's part of each. What the optimizer lacks is None."""

    first: torch.Tensor | None = None
    second: torch.Tensor | None = None
    step: Any = None
    settings: Mapping[str, Any] | None = None  # Of the parameter's group.


def _inner(optimizer: Any) -> list[Any]:
    if chained := getattr(optimizer, "chained_optimizers", None):
        return list(chained)
    wrapped = (getattr(optimizer, name, None) for name in ("optimizer", "optim"))
    return [inner for inner in wrapped if inner is not None and inner is not optimizer][:1]


def _layers(optimizer: Any) -> Iterator[Any]:
    yield optimizer
    for inner in _inner(optimizer):
        yield from _layers(inner)


class States:
    """The state of the innermost optimizers as it is now: loading a checkpoint replaces it."""

    def __init__(self, optimizer: Any) -> None:
        self.cores = [layer for layer in _layers(optimizer) if not _inner(layer)]
        self._places = {
            id(tensor): (core, group)
            for core in self.cores
            for group in getattr(core, "param_groups", ())
            for tensor in group["params"]
        }

    def of(self, tensor: torch.Tensor) -> Moments:
        core, group = self._places.get(id(tensor), (None, {}))
        state = getattr(core, "state", {}).get(tensor, {})
        step = state.get("step", group.get("step"))
        settings = {**getattr(core, "defaults", {}), **group}
        return Moments(state.get("exp_avg"), state.get("exp_avg_sq"), step, settings)


class Share:
    """What the optimizer keeps of a parameter on this rank: here, as much as the model does."""

    def __init__(self, parameter: Parameter, master: torch.Tensor | None = None) -> None:
        self.parameter = parameter
        self.groups = parameter.groups  # Across which that is split.
        self.scattered = False  # It is a part, even if no group is known.
        self._master = master

    def gradient(self) -> torch.Tensor | None:
        return self.parameter.gradient()

    def moments(self, states: States) -> Moments:
        found = states.of(self.parameter.tensor if self._master is None else self._master)
        first, second = (
            None if moment is None else self.parameter.cut(local(moment))
            for moment in (found.first, found.second)
        )
        return Moments(first, second, found.step, found.settings)


class _MegatronRange(Share):
    """DistributedOptimizer keeps a range of the flattened parameter, if anything, on each rank."""

    def __init__(
        self, parameter: Parameter, master: torch.Tensor | None, start: int, group: Any
    ) -> None:
        super().__init__(parameter, master)
        self.groups += if_shared(group)
        self.scattered = True
        self._start = start

    def gradient(self) -> torch.Tensor | None:
        whole = self.parameter.gradient()
        if whole is None or self._master is None:
            return None
        return whole.flatten().narrow(0, self._start, self._master.numel())


def _deepspeed_moments(states: States, index: int, tensors: list[torch.Tensor | None]) -> Moments:
    """Its parameters all take their steps together."""
    core = states.cores[0]
    group = core.param_groups[index]
    state: Mapping[str, Any] = next(iter(core.state.values()), {})
    step = state.get("step", group.get("step"))
    return Moments(tensors[0], tensors[1], step, {**getattr(core, "defaults", {}), **group})


class _DeepSpeedFragment(Share):
    """BF16_Optimizer and ZeRO 1 and 2 hang this rank's fragment, if any, on the parameter."""

    def __init__(self, parameter: Parameter) -> None:
        super().__init__(parameter)
        self.groups += if_shared(vars(parameter.tensor)["_dp_group"])
        self._linked: Any = parameter.tensor
        self.scattered = True

    def gradient(self) -> torch.Tensor | None:
        fragment = self._linked._hp_mapping
        if fragment is None:
            return None
        flat = fragment.get_lp_grad_fragment(self._linked._index_in_param_group).flatten()
        place = fragment.lp_fragment_address
        return flat.narrow(0, place.start if len(flat) == self._linked.numel() else 0, place.numel)

    def moments(self, states: States) -> Moments:
        fragment = self._linked._hp_mapping
        if fragment is None:
            return Moments()
        tensors = [(fragment.optim_fragment or {}).get(key) for key in ("exp_avg", "exp_avg_sq")]
        return _deepspeed_moments(states, fragment.param_group_index, tensors)


class _DeepSpeedPartition(Share):
    """ZeRO 3."""

    def gradient(self) -> torch.Tensor | None:
        tensor: Any = self.parameter.tensor
        return self.parameter.cut(tensor._z3_optimizer.get_local_fp32_grad_for_param(tensor))

    def moments(self, states: States) -> Moments:
        tensor: Any = self.parameter.tensor
        zero = tensor._z3_optimizer
        tensors: list[torch.Tensor | None] = [None, None]
        for i, key in enumerate(("exp_avg", "exp_avg_sq")):
            with contextlib.suppress(KeyError):  # Before the first step.
                tensors[i] = self.parameter.cut(zero.get_local_fp32_param(tensor, key))
        sub_group = zero.grad_position[zero.get_param_id(tensor)][0]
        return _deepspeed_moments(states, zero.sub_group_to_group_id[sub_group], tensors)


def _pairs(layer: Any, models: str, masters: str) -> list[tuple[torch.Tensor, torch.Tensor]]:
    groups = zip(getattr(layer, models, ()), getattr(layer, masters, ()), strict=False)
    return [pair for group in groups for pair in zip(*group, strict=False) if pair[1] is not None]


def find_shares(parameters: list[Parameter], job: Job) -> list[Share]:
    masters: dict[int, torch.Tensor] = {}
    starts: dict[int, int] = {}
    groups: dict[int | None, Any] = {}  # By parameter; under None, for those of no known buffer.
    for layer in _layers(job.optimizer):
        pairs = _pairs(layer, "float16_groups", "fp32_from_float16_groups")
        if hasattr(layer, "shard_fp32_from_float16_groups"):
            pairs = _pairs(layer, "model_float16_groups", "shard_fp32_from_float16_groups")
            pairs += _pairs(layer, "model_fp32_groups", "shard_fp32_groups")
            group = getattr(layer, "data_parallel_group", None) or job.data_group
            groups.setdefault(None, group)
            for buffer in getattr(layer, "buffers", ()):
                groups.update((id(tensor), group) for tensor in getattr(buffer, "params", ()))
            ranges = getattr(layer, "_get_model_param_range_map", None)
            for i, (tensor, shard) in enumerate(pairs):
                # Without the map: a shard begins inside its first parameter, and ends in its last.
                guess = tensor.numel() - shard.numel() if i == 0 else 0
                starts[id(tensor)] = ranges(tensor)["param"].start if ranges else guess
        masters.update((id(tensor), master) for tensor, master in pairs)

    def share(parameter: Parameter) -> Share:
        key = id(parameter.tensor)
        if hasattr(parameter.tensor, "_z3_optimizer"):
            return _DeepSpeedPartition(parameter)
        if hasattr(parameter.tensor, "_hp_mapping"):
            return _DeepSpeedFragment(parameter)
        if groups:
            group = groups.get(key, groups[None])
            return _MegatronRange(parameter, masters.get(key), starts.get(key, 0), group)
        return Share(parameter, masters.get(key))

    return [share(parameter) for parameter in parameters]
