"""Weights that DDP or a placement declares to be replicas, on four Gloo ranks."""

import contextlib
import gc
import subprocess
import time

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.model_averaging.averagers import PeriodicModelAverager
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor import Partial, Replicate, distribute_tensor
from torch.nn.parallel import DistributedDataParallel as DDP

from probe import PrecisionDebugger
from tests.e2e import scripts
from tests.e2e.rank_scenarios import mlp, own
from trials.jobs import captured
from trials.ranks import on_ranks

RANKS = 4
STEPS_EACH = 1 << 16  # Under a budget, every rank samples its replicas at such a step.


def train(model, steps, *, given=None, optimizer=None, before=0, after_step=lambda: None):
    """`before` steps are taken before capture begins."""
    optimizer = optimizer or torch.optim.AdamW(model.parameters(), lr=0.01)
    for step in range(before + steps):
        with captured(given or model) if step >= before else contextlib.nullcontext():
            optimizer.zero_grad()
            model(own(5, 6)).square().mean().backward()
            optimizer.step()
            after_step()
            time.sleep(0.1)  # A budget leaves a shorter step unwatched.


class Gain(nn.Module):
    def __init__(self, gradient):
        super().__init__()
        mesh = init_device_mesh("cpu", (RANKS,))
        self.gain = nn.Parameter(distribute_tensor(torch.rand(6), mesh, [Replicate()]))
        self.gradient = gradient

    def forward(self, x):
        return x * self.gain.to_local(grad_placements=[self.gradient])


def hsdp():
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("replicate", "shard"))
    return fully_shard(mlp(), mesh=mesh)


def healthy_ddp(steps):
    train(DDP(mlp()), steps, before=2)


def healthy_twin_models(steps):
    twins = [DDP(nn.Linear(6, 6)) for _ in range(2)]
    optimizers = [torch.optim.SGD(twin.parameters(), lr=1e-3) for twin in twins]
    for _ in range(steps):
        with captured():
            twins[1](twins[0](own(5, 6))).tanh().sum().backward()
            for optimizer in optimizers:
                optimizer.step()


def healthy_accumulation(steps):
    model = DDP(mlp())

    def accumulate():
        with model.no_sync():
            model(own(5, 6)).sum().backward()

    train(model, steps, after_step=accumulate)


def healthy_ignored_parameter(steps):
    inner = mlp()
    DDP._set_params_and_buffers_to_ignore_for_model(inner, ["2.weight"])
    train(DDP(inner), steps)


def healthy_zero(steps):
    model = DDP(mlp())
    train(model, steps, optimizer=ZeroRedundancyOptimizer(model.parameters(), torch.optim.AdamW))


def healthy_gain(steps):
    train(Gain(Partial()), steps)


def healthy_hsdp(steps):
    train(hsdp(), steps)


def bypassed_before_capture(steps):
    wrapper = DDP(mlp())
    train(wrapper.module, steps, given=wrapper, before=2)


def bypassed_and_never_shown(steps):
    wrapper = DDP(mlp())
    train(wrapper.module, steps, before=2)


def gain_that_is_never_summed(steps):
    train(Gain(Replicate()), steps, before=1)


def hsdp_with_one_changed_shard(steps):
    model = hsdp()
    if dist.get_rank() == 3:
        model[1].bias.detach().to_local().add_(1e-3)
    train(model, steps, before=1)


def healthy_local_sgd(steps):
    model, averager = DDP(mlp()), PeriodicModelAverager(period=3, warmup_steps=0)
    with model.no_sync():
        train(model, steps, after_step=lambda: averager.average_parameters(model.parameters()))


def healthy_join(steps):
    model = DDP(mlp())
    for _ in range(2):
        with model.join():
            train(model, steps + dist.get_rank() % 2)


# A weight that is named, and the ranks that are blamed.
FAULTS = {
    bypassed_before_capture: ("0.weight", {0, 1, 2, 3}),
    bypassed_and_never_shown: ("0.weight", {0, 1, 2, 3}),
    gain_that_is_never_summed: ("gain", {0, 1, 2, 3}),
    hsdp_with_one_changed_shard: ("1.bias", {1, 3}),
}
COMPARED = [
    healthy_ddp,
    healthy_twin_models,
    healthy_accumulation,
    healthy_ignored_parameter,
    healthy_gain,
    healthy_hsdp,
]
HEALTHY = [*COMPARED, healthy_zero, healthy_local_sgd, healthy_join]
SCENARIOS = [*HEALTHY, *FAULTS]


def play(steps):
    for number, scenario in enumerate(SCENARIOS):
        PrecisionDebugger.set_init_step(STEPS_EACH * number)
        scenario(steps)
        gc.collect()  # The weights of a model that is left would be sampled with the next one's.


@pytest.fixture(scope="module", params=["whole", "statistics", "budget"])
def rows(request, server):
    run = f"replicas-{request.param}"
    config, steps = {
        "whole": (server.config(run), 2),
        "statistics": (server.config(run, "statistics"), 2),
        "budget": (server.config(run, budget=0.2), 3),
    }[request.param]
    on_ranks(config, RANKS, play, steps)
    return server.results(run)


def of(rows, scenario):
    return [row for row in rows if row["step"] // STEPS_EACH == SCENARIOS.index(scenario)]


def drifts(rows):
    return [
        row for row in rows if row["cause"] == "replica_drift" and "DTensor." not in row["name"]
    ]


@pytest.mark.parametrize("scenario", HEALTHY)
def test_a_healthy_job_has_no_finding(rows, scenario):
    found = [row for row in of(rows, scenario) if row["verdict"] in ("fail", "warn")]
    # Collectives pair by their step, which ranks that have joined count differently.
    assert (drifts(found) if scenario is healthy_join else found) == []


@pytest.mark.parametrize(("scenario", "expected"), FAULTS.items())
def test_a_weight_that_has_parted_is_named(rows, scenario, expected):
    found = drifts(of(rows, scenario))
    assert {row["verdict"] for row in found} == {"fail"}
    assert expected[0] in {row["tensors"][0].removeprefix("module.") for row in found}
    assert {row["rank"] for row in found} == expected[1]


@pytest.mark.parametrize("rows", ["budget"], indirect=True)
@pytest.mark.parametrize("scenario", COMPARED)
def test_under_a_budget_all_ranks_have_samples_in_common(rows, scenario):
    samples = [row for row in of(rows, scenario) if row["op"] == "Replicas.sample"]
    assert {row["rank"] for row in samples if row["verdict"] == "pass"} == set(range(RANKS))


UNMODIFIED = """
import sys, torch, torch.distributed as dist

dist.init_process_group("gloo")
torch.manual_seed(dist.get_rank())
inner = torch.nn.Linear(4, 4)
wrapper = torch.nn.parallel.DistributedDataParallel(inner, init_sync=sys.argv[1] == "wrapper")
optimizer = torch.optim.SGD(inner.parameters(), lr=0.1)
for _ in range(2):
    globals()[sys.argv[1]](torch.randn(3, 4)).square().sum().backward()
    optimizer.step()
dist.destroy_process_group()
"""


@pytest.mark.parametrize(("called", "status"), [("wrapper", 0), ("inner", 1)])
def test_check_knows_a_wrapper_that_is_never_called(tmp_path, called, status):
    (tmp_path / "train.py").write_text(UNMODIFIED)
    done = subprocess.run(
        ["probe", "check", "--", *scripts.TWO_RANKS, "train.py", called],
        cwd=tmp_path,
        env=scripts.variables(GLOO_SOCKET_IFNAME="lo"),
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == status, done.stderr
    assert ("the weight weight differs from its replica" in done.stdout) == (status == 1)
