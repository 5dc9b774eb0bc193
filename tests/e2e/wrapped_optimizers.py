"""Stand-ins for Megatron's and DeepSpeed's wrappers, with the attributes that those have.

Neither library is installed. Each stand-in trains as Adam does on the mean of the ranks' gradients.
"""

import functools
from types import SimpleNamespace

import torch
import torch.distributed as dist


def _mean(tensor):
    if dist.is_initialized():
        dist.all_reduce(tensor)
        tensor /= dist.get_world_size()
    return tensor


def _ranges(parameters):
    """This rank's (start, length) in each, of all of them laid end to end and cut evenly."""
    size = -(-sum(p.numel() for p in parameters) // dist.get_world_size())
    low, found = dist.get_rank() * size, {}
    for p in parameters:
        start, end = max(low, 0), min(low + size, p.numel())
        if start < end:
            found[p] = start, end - start
        low -= p.numel()
    return found


class _Wrapper:
    """Keeps a master copy of a range of each parameter."""

    def __init__(self, parameters, ranges):
        self.parameters, self.ranges = parameters, ranges
        self.masters = {p: self.part(p, p.detach()).clone() for p in ranges}
        self.optimizer = torch.optim.Adam(self.masters.values(), 1e-2)
        self.gradients = {}

    def part(self, p, tensor):
        return tensor if self.ranges[p] is None else tensor.flatten().narrow(0, *self.ranges[p])

    def reduce(self):
        for p in self.parameters:
            whole = _mean(p.grad)
            self.gradients[p], p.grad = self.part(p, whole) if p in self.ranges else None, None

    def step(self):
        for p, master in self.masters.items():
            master.grad = self.gradients[p].clone()
        self.optimizer.step()
        for p in self.parameters:
            whole = torch.zeros_like(p)
            if p in self.ranges:
                self.part(p, whole).copy_(self.masters[p])
            if self.ranges.get(p, ()) is not None:
                dist.all_reduce(whole)
            p.data.copy_(whole)


class _Megatron(_Wrapper):
    def __init__(self, parameters, ranges):
        super().__init__(parameters, ranges)
        self.accumulators = [p.view_as(p).grad_fn.next_functions[0][0] for p in parameters]
        for p, accumulator in zip(parameters, self.accumulators, strict=True):
            p.main_grad, p.grad_added_to_main_grad = torch.zeros_like(p), False
            accumulator.register_hook(functools.partial(self._move, p))

    def _move(self, p, *_):
        p.main_grad += p.grad
        p.grad = None

    def reduce(self):
        """Outside a rank's range, its buffer keeps its own gradient."""
        for p in self.parameters:
            whole = _mean(p.main_grad.clone())
            if p in self.ranges:
                self.gradients[p] = self.part(p, p.main_grad).copy_(self.part(p, whole))

    def step(self):
        super().step()
        for p in self.parameters:
            p.main_grad.zero_()


class Float16OptimizerWithFloat16Params(_Megatron):
    def __init__(self, parameters):
        super().__init__(parameters, dict.fromkeys(parameters))
        self.float16_groups = [parameters]
        self.fp32_from_float16_groups = [list(self.masters.values())]


class DistributedOptimizer(_Megatron):
    def __init__(self, parameters):
        super().__init__(parameters, _ranges(parameters))
        self.model_float16_groups = [list(self.masters)]
        self.shard_fp32_from_float16_groups = [list(self.masters.values())]
        self.data_parallel_group = dist.group.WORLD
        self.buffers = [SimpleNamespace(params=parameters)]

    def _get_model_param_range_map(self, p):
        return {"param": SimpleNamespace(start=self.ranges[p][0])}


class ChainedOptimizer:
    def __init__(self, parameters):
        self.chained_optimizers = [DistributedOptimizer(parameters[i::2]) for i in range(2)]

    def reduce(self):
        for member in self.chained_optimizers:
            member.reduce()

    def step(self):
        for member in self.chained_optimizers:
            member.step()


class DeepSpeedZeroOptimizer(_Wrapper):
    def __init__(self, parameters):
        super().__init__(parameters, _ranges(parameters))
        for i, p in enumerate(parameters):
            p._dp_group, p._index_in_param_group, p._hp_mapping = dist.group.WORLD, i, None
            if p in self.ranges:
                p._hp_mapping = SimpleNamespace(
                    lp_fragment_address=SimpleNamespace(
                        start=self.ranges[p][0], numel=self.ranges[p][1]
                    ),
                    get_lp_grad_fragment=lambda index: self.gradients[parameters[index]],
                    optim_fragment=None,
                    param_group_index=0,
                )

    def step(self):
        super().step()
        for p, master in self.masters.items():
            p._hp_mapping.optim_fragment = self.optimizer.state[master]


class DeepSpeedZeroOptimizer_Stage3(_Wrapper):
    """Each parameter is cut evenly, and the last parts are padded."""

    def __init__(self, parameters):
        super().__init__(parameters, {p: r for q in parameters for p, r in _ranges([q]).items()})
        self.grad_position, self.sub_group_to_group_id = (
            dict.fromkeys(map(id, parameters), (0,)),
            [0],
        )
        self.get_param_id = id
        for p in parameters:
            p._z3_optimizer, p.ds_shape, p.ds_process_group = self, p.shape, dist.group.WORLD
        self._partition()

    def _padded(self, p, part):
        padded = torch.full([-(-p.numel() // dist.get_world_size())], 77.0)
        if part is not None:
            padded[: len(part)] = part
        padded.ds_numel = len(padded)
        return padded

    def _partition(self):
        for p in self.parameters:
            p.ds_tensor = self._padded(p, self.masters.get(p))

    def get_local_fp32_grad_for_param(self, p):
        return self._padded(p, self.gradients[p])

    def get_local_fp32_param(self, p, key):
        if not self.optimizer.state:
            raise KeyError(key)
        return self._padded(
            p, self.optimizer.state[self.masters[p]][key] if p in self.masters else None
        )

    def step(self):
        super().step()
        self._partition()
