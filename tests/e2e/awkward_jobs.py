"""Small jobs, each of a kind that hooks are known to change or break. Each returns its tensors."""

import dataclasses
import threading
from typing import NamedTuple

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import (
    checkpoint,
    create_selective_checkpoint_contexts,
)
from torch.utils.data import DataLoader, TensorDataset

from trials import training


def mlp():
    return nn.Sequential(nn.Linear(8, 16), nn.Dropout(0.3), nn.GELU(), nn.Linear(16, 8))


def train(capture, model, loss_of, optimizer=None):
    optimizer = optimizer or torch.optim.AdamW([p for p in model.parameters() if p.requires_grad])
    seen = []
    for _ in range(2):
        with capture(model):
            x = torch.randn(3, 5, 8, requires_grad=True)
            loss = loss_of(x * 2)
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.5)
            seen += [loss, x.grad, *(p.grad for p in model.parameters() if p.grad is not None)]
            optimizer.step()
            optimizer.zero_grad()
    return [*seen, *model.state_dict().values()]


def train_on_sum(capture, model):
    return train(capture, model, lambda x: model(x).square().sum())


class AddsToViews(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.same = nn.Linear(4, 4), nn.Identity()

    def forward(self, x):
        left = x[..., :4]
        x[..., 4:] += self.linear(left.clone())
        left += 1
        stale = x.transpose(0, 1)
        x.mul_(0.5)
        return self.same(stale).float()


def in_place(capture):
    layers = [nn.Linear(8, 8), nn.ReLU(inplace=True), nn.Linear(8, 8), AddsToViews()]
    return train_on_sum(capture, nn.Sequential(*layers, nn.LeakyReLU(inplace=True)))


def product(capture):
    model = mlp()
    return train(capture, model, lambda x: (model(x) + 1).prod(-1).sum() + x.cos().prod())


def checkpointed(capture, **options):
    model = nn.Sequential(mlp(), mlp())
    return train(capture, model, lambda x: model[1](checkpoint(model[0], x, **options)).sum())


def reentrant_checkpoint(capture):
    return checkpointed(capture, use_reentrant=True)


def plain_checkpoint(capture):
    return checkpointed(capture, use_reentrant=False)


def selective_checkpoint(capture):
    def contexts():
        return create_selective_checkpoint_contexts([torch.ops.aten.addmm.default])

    return checkpointed(capture, use_reentrant=False, context_fn=contexts)


def accumulation(capture):
    model = mlp()

    def loss_of(x):
        for part in x.detach()[1:]:
            model(part).mean().backward()
        return model(x[0]).mean()

    return train(capture, model, loss_of)


def autocast_with_scaler(capture):
    model, scaler = mlp(), torch.amp.GradScaler("cpu", init_scale=2.0**19)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    scales = []
    for _ in range(6):
        with capture(model):
            with torch.autocast("cpu", torch.float16):
                loss = model(torch.randn(4, 8)).float().square().mean()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
        scales.append(scaler.get_scale())
    assert scales[0] < 2.0**19 and scales[-1] == scales[-2], "some steps overflow and some do not"
    return [torch.tensor(scales), *model.parameters()]


def frozen_and_tied(capture):
    model = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8))
    model[0].requires_grad_(False)
    model[3].weight = model[1].weight
    model.append(model[1])
    return train_on_sum(capture, model)


@dataclasses.dataclass
class Output:
    hidden: torch.Tensor
    extra: dict
    missing: None = None


class Pair(NamedTuple):
    first: torch.Tensor
    unused: torch.Tensor


class Nests(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(8, 8)

    def forward(self, inputs, scale):
        y = self.linear(inputs["x"][0]) * scale
        return Output(y, {"pair": Pair(y.sin(), y.cos()), 3: [inputs["x"][0], "text"]})


def nested_outputs(capture):
    model = nn.ModuleList([Nests()])

    def loss_of(x):
        out = model[0]({"x": [x]}, scale=x.mean())
        assert type(out) is Output and type(out.extra["pair"]) is Pair and out.extra[3][0] is x
        return (out.hidden * out.extra["pair"].first + out.extra[3][0]).sum()

    return train(capture, model, loss_of)


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, scale):
        ctx.save_for_backward(x)
        ctx.mark_dirty(scale)
        return x**3, scale.mul_(2)

    @staticmethod
    def backward(ctx, gradient, other):
        return gradient * 3 * ctx.saved_tensors[0] ** 2, other * 2


class Cubes(nn.Module):
    def forward(self, x):
        return torch.add(*Cube.apply(x, x * 0.1))


def custom_function(capture):
    return train_on_sum(capture, nn.Sequential(nn.Linear(8, 8), Cubes(), nn.Linear(8, 8)))


def double_backward(capture):
    model = mlp()

    def loss_of(x):
        y = model(x).tanh().sum()
        (slope,) = torch.autograd.grad(y, x, create_graph=True)
        return y + slope.norm()

    return train(capture, model, loss_of)


def own_hooks(capture):
    """As K-FAC does. A no-op cast returns a tensor whose node is the one that is running."""
    model, inputs, seen = mlp(), {}, []
    for layer in model:
        layer.register_forward_hook(lambda module, args, _: inputs.update({module: args[0]}))
        layer.register_full_backward_hook(
            lambda module, *_: seen.extend(inputs[module].float().float().sum() for _ in range(9))
        )
    return [*train_on_sum(capture, model), *seen]


def inference_mode(capture):
    model = mlp()
    with capture(model), torch.inference_mode():
        return [model(torch.randn(2, 8)).add_(1).view(-1).clone()]


def functional_transforms(capture):
    model = nn.Sequential(nn.Linear(8, 8), nn.Tanh())
    x = torch.randn(3, 8)
    with capture(model):
        slopes = torch.func.vmap(torch.func.grad(lambda row: model(row).sum()))(x)
        return [slopes, *torch.func.jvp(model, (x,), (x,))]


def other_threads(capture):
    models = nn.ModuleList(nn.Sequential(nn.Linear(8, 8), nn.Tanh()) for _ in range(3))
    x = torch.randn(4, 8)

    def work(model):
        for _ in range(10):
            model(x).sum().backward()

    with capture(models):
        threads = [threading.Thread(target=work, args=(model,)) for model in models]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    return [p.grad for p in models.parameters()]


def noisy(batch):
    return F.dropout(torch.stack([x for (x,) in batch]))


def forked_workers(capture):
    model, data = mlp(), TensorDataset(torch.randn(8, 8))
    loader = DataLoader(
        data, 2, shuffle=True, collate_fn=noisy, num_workers=2, multiprocessing_context="fork"
    )
    return train(capture, model, lambda x: sum(model(batch).sum() for batch in loader) + x.sum())


def compiled(capture, backend="aot_eager"):
    model = nn.Sequential(mlp(), nn.Tanh())
    model[0].compile(backend=backend, fullgraph=True)
    return train_on_sum(capture, model)


def inductor(capture):
    return compiled(capture, "inductor")


def torchscript(capture):
    model = nn.Sequential(torch.jit.script(mlp()), nn.Tanh())
    with capture(model):
        model.append(torch.jit.trace(nn.Linear(8, 8), torch.ones(1, 8)))
    return train_on_sum(capture, model)


def profiled(capture):
    with torch.profiler.profile(record_shapes=True, with_stack=True) as profile:
        tensors = train_on_sum(capture, mlp())
    counts = {e.key: e.count for e in profile.key_averages() if e.key.startswith("aten::")}
    return [*tensors, torch.tensor([counts[key] for key in sorted(counts)])]


ALONE = [
    in_place,
    product,
    reentrant_checkpoint,
    plain_checkpoint,
    selective_checkpoint,
    accumulation,
    autocast_with_scaler,
    frozen_and_tied,
    nested_outputs,
    custom_function,
    double_backward,
    own_hooks,
    inference_mode,
    functional_transforms,
    other_threads,
    forked_workers,
    compiled,
    torchscript,
    profiled,
]


def ddp(capture):
    model = nn.parallel.DistributedDataParallel(
        nn.Sequential(mlp(), mlp()), bucket_cap_mb=0.0005, gradient_as_bucket_view=True
    )
    return train_on_sum(capture, model)


def fsdp2(capture):
    from torch.distributed.fsdp import fully_shard  # noqa: PLC0415

    model = nn.Sequential(mlp(), mlp())
    mesh = dist.init_device_mesh("cpu", (dist.get_world_size(),))
    for module in (*model, model):
        fully_shard(module, mesh=mesh)
    return train_on_sum(capture, model)


def tensor_parallel(capture):
    from torch.distributed.tensor import parallel  # noqa: PLC0415

    torch.manual_seed(0)  # These ranks must all have one batch.
    model = mlp()
    plan = {"0": parallel.ColwiseParallel(), "3": parallel.RowwiseParallel()}
    parallel.parallelize_module(model, dist.init_device_mesh("cpu", (dist.get_world_size(),)), plan)
    return train_on_sum(capture, model)


TOGETHER = [ddp, fsdp2, tensor_parallel]


def fingerprints(cases, capture, seed=0):
    """By case: of its tensors, their strides, and the random state that it leaves."""
    found = {}
    for case in cases:
        torch.manual_seed(seed)
        tensors = [getattr(t, "_local_tensor", t) for t in case(capture)]
        strides = torch.tensor([stride for t in tensors for stride in t.stride()])
        found[case.__name__] = training.fingerprint([*tensors, strides, torch.get_rng_state()])
    return found
