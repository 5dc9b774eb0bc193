"""Knows the weights of which several ranks hold copies that must agree.

Those are the parameters of each DistributedDataParallel, and the DTensors with a `Replicate`
placement that an optimizer updates. Capture calls these functions, and none of them communicates.
"""

import itertools
import random
import sys
import weakref
from typing import Any, NamedTuple

import torch
import torch.distributed

from probe import _capture, _sharding
from probe._events import data_parallel

_WEIGHTS_IN_SAMPLE = 64


class Replica(NamedTuple):
    number: int  # Tells apart the weights of two models that have the same names.
    name: str
    sharding: str
    weight: torch.Tensor


class _Wrapped(NamedTuple):
    """The parameters of one DistributedDataParallel."""

    in_step: list[Replica]
    apart: list[Replica]  # The same, for when each rank's are its own.


_numbers = itertools.count()
_of_wrapper: weakref.WeakKeyDictionary[Any, _Wrapped] = weakref.WeakKeyDictionary()
_of_optimizer: weakref.WeakKeyDictionary[Any, list[Replica]] = weakref.WeakKeyDictionary()


def _is_dtensor(tensor: object) -> bool:
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(tensor, module.DTensor)


def _name_of(local: torch.Tensor, otherwise: str) -> str:
    return (type(local) in (torch.Tensor, torch.nn.Parameter) and _capture.tensor_name(local)) or (
        otherwise
    )


def _read_wrapper(wrapper: Any) -> _Wrapped:
    shared, ignored = _sharding.of_replicas(wrapper)
    own, alone = _sharding.of_own(), set(map(id, ignored))
    in_step = [
        Replica(
            next(_numbers),
            _name_of(weight, f"module.{name}"),
            own if id(weight) in alone else shared,
            weight,
        )
        for name, weight in wrapper.module.named_parameters()
        # These two say themselves how they are held.
        if not _is_dtensor(weight) and not getattr(weight, "tensor_model_parallel", False)
    ]
    return _Wrapped(in_step, [replica._replace(sharding=own) for replica in in_step])


def _trains_apart(wrapper: Any) -> bool:
    """Whether the ranks' weights may differ at the end of a step of one number."""
    # Under `join` the ranks take different numbers of steps, and so count later ones differently.
    return bool(
        wrapper._join_config.enable
        or data_parallel.averagers
        or any("localSGD" in getattr(hook, "__name__", "") for hook, _ in wrapper._comm_hooks)
    )


def _of_wrappers() -> list[Replica]:
    replicas: list[Replica] = []
    for wrapper in list(data_parallel.wrappers):
        if wrapper not in _of_wrapper:
            try:
                _of_wrapper[wrapper] = _read_wrapper(wrapper)
            except (KeyError, ValueError, RuntimeError):  # Its process group has been destroyed.
                _of_wrapper[wrapper] = _Wrapped([], [])
        wrapped = _of_wrapper[wrapper]
        replicas += wrapped.apart if _trains_apart(wrapper) else wrapped.in_step
    return replicas


def _read_optimizer(optimizer: torch.optim.Optimizer) -> list[Replica]:
    weights = (weight for group in optimizer.param_groups for weight in group["params"])
    return [
        Replica(
            next(_numbers),
            _name_of(weight._local_tensor, f"the optimizer's parameter {position}"),
            _sharding.of_dtensor(weight._spec),
            weight,
        )
        for position, weight in enumerate(weights)
        if _is_dtensor(weight) and any(p.is_replicate() for p in weight._spec.placements)
    ]


def at_optimizer_step(optimizer: torch.optim.Optimizer) -> list[Replica]:
    """Notes the optimizer's DTensors, and returns the parameters of the wrappers."""
    if "torch.distributed.tensor" in sys.modules and optimizer not in _of_optimizer:
        _of_optimizer[optimizer] = _read_optimizer(optimizer)
    return _of_wrappers()


def _choose(step: int) -> list[Replica]:
    replicas = [*_of_wrappers(), *itertools.chain.from_iterable(_of_optimizer.values())]
    if len(replicas) <= _WEIGHTS_IN_SAMPLE:
        return replicas
    return random.Random(step).sample(replicas, _WEIGHTS_IN_SAMPLE)


def at_end_of_step() -> None:
    """Under a budget, sends a sample of the weights, if this is a step for that."""
    if data_parallel.wrappers or any(_of_optimizer.values()):
        _capture.sample_replicas(_choose)
