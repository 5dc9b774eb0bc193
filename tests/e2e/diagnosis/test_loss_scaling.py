"""`probe first-nan` on jobs that scale their loss, with torch's scaler or with their own."""

import json

import pytest
import torch
import torch.distributed as dist
from torch import nn

from tests.e2e.dumps import dumped
from trials import jobs
from trials.jobs import captured
from trials.ranks import on_ranks


def first_nan(server, run, *flags):
    """The exit status, and the step and the operator or API of each finding."""
    done = server.probe("first-nan", run, "--json", *flags)
    rows = [json.loads(line) for line in done.stdout.splitlines()]
    return done.returncode, [(row["step"], row["op"]) for row in rows]


def with_grad_scaler(fault=""):
    """Steps 0 and 1 overflow. Under DDP they do so on rank 1 alone."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 8), nn.LayerNorm(8), nn.Linear(8, 2))
    average = torch.ones(2, 8)
    size = 1.0
    if dist.is_initialized():
        model = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
        size = 1.0 if dist.get_rank() == 1 else 1e-9
    weight = list(model.parameters())[-2]
    optimizer = torch.optim.AdamW(model.parameters(), fused=fault == "none, fused")
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**30, backoff_factor=2.0**-10)
    for step in range(4):
        with captured(model):
            optimizer.zero_grad()
            for _ in range(2):
                with torch.autocast("cpu", torch.float16):
                    y = model(torch.randn(3, 4)).float()
                loss = y.square().mean() * size
                if fault == "nan loss" and step == 1:
                    loss = (loss - 1e9).log()
                if fault == "root of zero" and step == 2:
                    loss = loss + (y * 0).sqrt().sum()
                scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            if fault == "average":
                average.mul_(0.9).add_(weight.grad)
            if fault == "unguarded step":
                optimizer.step()
            else:
                scaler.step(optimizer)
            scaler.update()
    assert scaler.get_scale() <= 2.0**10


@pytest.mark.parametrize(
    ("fault", "found"),
    [
        ("none", []),
        ("none, fused", []),
        ("nan loss", [(1, "aten::log")]),
        ("root of zero", [(2, "aten::div.Tensor")]),
        ("average", [(0, "aten::add_.Tensor")]),
        ("unguarded step", [(0, "aten::lerp_.Scalar")]),
    ],
)
def test_torchs_scaler_excuses_only_an_overflow_that_it_discards(server, run, fault, found):
    jobs.run(server.config(run, "statistics"), with_grad_scaler, fault)
    assert first_nan(server, run) == (len(found), found)


def test_an_overflow_on_one_rank_is_discarded_on_all(server, run):
    on_ranks(server.config(run, "statistics"), 2, with_grad_scaler)
    assert first_nan(server, run) == (0, [])
    assert first_nan(server, run, "--rank", "0") == (0, [])
    assert "found an overflow in 2 steps" in server.probe("first-nan", run).stdout


def with_own_scaler(fault):
    torch.manual_seed(0)
    model = nn.Linear(16, 8).half()
    velocity, scale = torch.zeros(8, 16), 2.0**26
    for _ in range(4):
        with captured(model):
            model.zero_grad()
            (scale * model(torch.randn(8, 16).half()).float().square().mean()).backward()
            gradient = model.weight.grad.float() / scale
            sound = fault == "no test" or gradient.norm().item() < float("inf")
            if fault == "out of place":
                velocity = 0.9 * velocity + gradient
            elif fault == "in place" or sound:
                velocity.lerp_(gradient, 0.1)
            if sound:
                model.weight.data.sub_(velocity.half(), alpha=0.01)
            else:
                scale /= 256


@pytest.mark.parametrize(
    ("fault", "found"),
    [
        ("none", []),
        ("in place", [(0, "aten::lerp_.Scalar")]),
        ("out of place", [(0, "aten::add.Tensor")]),
        ("no test", [(0, "aten::_to_copy")]),
    ],
)
def test_a_hand_written_scaler_is_held_to_the_same_rule(server, run, fault, found):
    jobs.run(server.config(run, "statistics", level="mix"), with_own_scaler, fault)
    assert first_nan(server, run) == (len(found), found)
    if fault != "out of place":  # Only a later step shows that such a tensor lasts.
        assert first_nan(server, run, "--step", "0") == (len(found), found)


@pytest.mark.parametrize(("fault", "found"), [("none", []), ("in place", [(0, "Tensor.lerp_")])])
def test_a_dump_shows_a_scaler_too(server, tmp_path, fault, found):
    dump = dumped(tmp_path, with_own_scaler, fault, task="statistics")
    assert first_nan(server, dump.root) == (len(found), found)
