"""What four Gloo ranks do wrong, or right, a step for each scenario."""

import contextlib
import math
import warnings

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard

from probe import PrecisionDebugger
from trials.jobs import captured

RANKS = 4
STEPS_EACH = 10


def own(*shape, dtype=torch.float32):
    """Random, and another on each rank."""
    own.calls = getattr(own, "calls", 0) + 1
    generator = torch.Generator().manual_seed(1000 * own.calls + dist.get_rank())
    return (10 * torch.randn(shape, generator=generator)).to(dtype)


def mlp():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(6, 8), nn.LayerNorm(8), nn.Linear(8, 2))


def train(model, steps=2, loss=lambda y: y.square().mean(), reduce=lambda step: None, kind=None):
    optimizer = (kind or torch.optim.AdamW)(model.parameters(), lr=0.01)
    for step in range(steps):
        with captured(model):
            optimizer.zero_grad()
            loss(model(own(5, 6))).backward()
            reduce(step)
            optimizer.step()


def every_collective():
    rank = dist.get_rank()
    pair = dist.new_group([1, 3])
    with captured():
        for op in (dist.ReduceOp.SUM, dist.ReduceOp.MAX, dist.ReduceOp.MIN, dist.ReduceOp.PRODUCT):
            dist.all_reduce(own(40), op)
        dist.all_reduce(own(40), dist.ReduceOp.AVG)
        dist.reduce_scatter_tensor(torch.empty(3), own(12), dist.ReduceOp.AVG)
        dist.all_reduce(own(300, dtype=torch.bfloat16))
        dist.all_reduce(own(7, dtype=torch.int64), dist.ReduceOp.BXOR)
        dist.all_reduce(own(7, dtype=torch.int8))
        dist.all_reduce(own(3, 4).t())
        dist.reduce(own(9), 2)
        dist.broadcast(own(50), 1)
        dist.all_gather([torch.empty(3) for _ in range(RANKS)], own(3))
        dist.all_gather_into_tensor(torch.empty(12), own(3))
        dist.gather(own(3), [torch.empty(3) for _ in range(RANKS)] if rank == 0 else None)
        dist.scatter(torch.empty(3), [own(3) for _ in range(RANKS)] if rank == 3 else None, 3)
        dist.reduce_scatter_tensor(torch.empty(3), own(12))
        dist.reduce_scatter(torch.empty(3), [own(3) for _ in range(RANKS)])
        dist.all_to_all_single(torch.empty(8, 2), own(8, 2))
        sizes = [rank + 1] * RANKS
        dist.all_to_all_single(torch.empty(4 * rank + 4, 2), own(10, 2), sizes, [1, 2, 3, 4])
        if rank % 2:
            dist.all_reduce(own(5), group=pair)
        dist.barrier()
        if rank == 0:
            for work in [dist.isend(own(4), 1, tag=tag) for tag in (1, 2)]:
                work.wait()
        if rank == 1:
            for tag in (2, 1):
                dist.recv(torch.empty(4), 0, tag=tag)
        ring = [
            dist.P2POp(dist.isend, own(2), (rank + 1) % RANKS),
            dist.P2POp(dist.irecv, torch.empty(2), (rank - 1) % RANKS),
        ]
        for work in dist.batch_isend_irecv(ring):
            work.wait()


def healthy_ddp():
    train(nn.parallel.DistributedDataParallel(mlp()), steps=3)


def healthy_fsdp():
    mesh = dist.device_mesh.init_device_mesh("cpu", (RANKS,))
    model = mlp()
    for module in (model[0], model):
        fully_shard(module, mesh=mesh)
    train(model)


class _Summed(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        x = x.clone()
        dist.all_reduce(x)
        return x

    @staticmethod
    def backward(_, gradient):
        return gradient


def healthy_shards_that_begin_alike():
    """Every rank has the same seed, and a slice of the input."""
    train(mlp(), steps=3, loss=lambda y: _Summed.apply(y).square().mean())


def healthy_masks_and_buffers():
    mask = torch.full((4, 4), -math.inf).triu(1)
    poisoned = torch.full((4, 4), math.nan)
    with captured():
        scores = own(4, 4).requires_grad_()
        poisoned.copy_(scores.detach())
        dist.broadcast(mask, 0)
        hidden = scores.masked_fill(mask < 0, -math.inf) + mask + torch.ones(4, 4).tril().log()
        hidden.softmax(-1).square().sum().backward()
        dist.all_reduce(scores.grad)


def nan_in_forward():
    below = 1e6 if dist.get_rank() == 2 else 0
    model = nn.parallel.DistributedDataParallel(mlp())
    train(model, loss=lambda y: torch.log(y.square() + 1 - below).square().mean())


def nan_in_backward():
    scale = 0 if dist.get_rank() == 1 else 1
    model = nn.parallel.DistributedDataParallel(mlp())
    train(model, loss=lambda y: torch.sqrt(y.square() * scale).mean())


def infinity_down_a_pipeline():
    """Rank 3 overflows. Two messages on, rank 1 makes a NaN of it, and gives that to all."""
    rank = dist.get_rank()
    x = own(6)
    with captured():
        torch.where(x > 0, torch.log(x), 0)
        if rank == 3:
            dist.isend(torch.exp(x.abs() + 100), 2).wait()
        if rank in (1, 2):
            dist.recv(x, rank + 1)
        if rank == 2:
            dist.send(x * 2, 1)
        parts = [torch.empty(6) for _ in range(RANKS)]
        dist.all_gather(parts, x - x)
        torch.stack(parts).sum()


@contextlib.contextmanager
def all_reduce_that(spoil):
    def kernel(tensors, *_, **__):
        # The kernel that this replaces would be called with the GIL, for which Gloo's threads may
        # be waiting with the lock that it needs.
        work = dist.group.WORLD.allreduce_coalesced(tensors)
        work.wait()
        spoil(tensors[0])
        return tensors, work.boxed()

    with warnings.catch_warnings(action="ignore"):
        library = torch.library.Library("c10d", "IMPL")
        library.impl("allreduce_", kernel, "CPU")
    yield
    library._destroy()


def stale_all_reduce():
    results = []

    def give_the_first_again(tensor):
        results.append(tensor.clone())
        if dist.get_rank() == 2:
            tensor.copy_(results[0])

    with all_reduce_that(give_the_first_again), captured():
        dist.all_reduce(own(64))
        dist.all_reduce(own(64))


def all_reduce_of_a_column():
    m = own(4, 2)
    with captured():
        dist.all_reduce(m[:, 0])


def _train_reducing_by_hand(skipped, step_of_skip, kind):
    model = mlp()

    def reduce(step):
        for name, parameter in model.named_parameters():
            if (name, step) != (skipped, step_of_skip):
                dist.all_reduce(parameter.grad)

    train(model, steps=3, reduce=reduce, kind=kind)


def one_gradient_not_reduced():
    _train_reducing_by_hand("2.weight", 1, torch.optim.AdamW)


def zero_bias_never_reduced():
    _train_reducing_by_hand("1.bias", 0, torch.optim.SGD)


def ddp_stepping_without_sync():
    model = nn.parallel.DistributedDataParallel(mlp())
    with model.no_sync():
        train(model, steps=1)


def replica_changed_before_capture():
    model = nn.parallel.DistributedDataParallel(mlp())
    if dist.get_rank() == 3:
        model.module[0].weight.data[0, 0] += 1e-3
    train(model, steps=1, kind=torch.optim.SGD)


def different_reductions():
    with captured():
        dist.all_reduce(own(8), dist.ReduceOp.MAX if dist.get_rank() == 1 else dist.ReduceOp.SUM)


SCENARIOS = [
    every_collective,
    healthy_ddp,
    healthy_fsdp,
    healthy_shards_that_begin_alike,
    healthy_masks_and_buffers,
    nan_in_forward,
    nan_in_backward,
    infinity_down_a_pipeline,
    stale_all_reduce,
    all_reduce_of_a_column,
    one_gradient_not_reduced,
    zero_bias_never_reduced,
    ddp_stepping_without_sync,
    replica_changed_before_capture,
    different_reductions,
]


def first_step(scenario):
    return STEPS_EACH * SCENARIOS.index(scenario)


def steps_of(scenario):
    return f"--step={first_step(scenario)}-{first_step(scenario) + STEPS_EACH - 1}"


def play(scenarios):
    for scenario in scenarios:
        PrecisionDebugger.set_init_step(first_step(scenario))
        own.calls = 0
        scenario()
