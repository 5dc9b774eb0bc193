"""Findings call tensors by the names that the user gave them."""

import pytest
import torch
from torch import nn

from tests.e2e.helpers import of
from trials import faults, jobs
from trials.jobs import captured


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up = nn.Linear(16, 16)
        self.register_buffer("inv_freq", torch.rand(16))

    def forward(self, x):
        return self.up(x) * torch.cos(self.inv_freq)


def off_by_one(sound, *args, **kwargs):
    result = sound(*args, **kwargs)
    result.view(-1)[5].add_(1)
    return result


def train(op):
    model = nn.ModuleDict({"blocks": nn.ModuleList([Block()])})
    optimizer = torch.optim.Adam(model.parameters(), foreach=False)
    planted = faults.plant(faults.Fault(op, "", off_by_one))
    with captured(model):
        model.blocks[0](torch.randn(4, 16)).sum().backward()
        nn.utils.clip_grad_value_(model.parameters(), 0.1, foreach=False)
        optimizer.step()
    del planted


@pytest.mark.parametrize(
    ("op", "names"),
    [
        ("aten::addmm", ["blocks.0.up.weight", "blocks.0.up.bias"]),
        ("aten::cos", ["blocks.0.inv_freq"]),
        ("aten::lerp_.Scalar", ["the optimizer's exp_avg of blocks.0.up.weight"]),
        ("aten::clamp_", ["the gradient of blocks.0.up.weight"]),
    ],
)
def test_a_finding_names_the_tensors_of_its_call(server, run, op, names):
    jobs.run(server.config(run), train, op)
    first = of(server.results(run), op)[0]
    assert first["verdict"] == "fail"
    for answer in (server.probe("results", run), server.probe("show", run, first["id"])):
        assert all(name in answer.stdout for name in names), answer.stdout
