"""A tensor that one of torch's own autograd nodes has saved must not change behind its back."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from trials import jobs
from trials.jobs import captured


class GradientInPlace(torch.autograd.Function):
    """A fused loss that leaves its gradient where its input was, and does not tell autograd."""

    @staticmethod
    def forward(ctx, x, write):
        loss = x.square().sum()
        write(x, 2 * x)
        ctx.save_for_backward(x)
        return loss

    @staticmethod
    def backward(ctx, _):
        return ctx.saved_tensors[0], None


def through_data(x, values):
    x.data.copy_(values)


def through_numpy(x, values):
    x.detach().numpy()[...] = values.numpy()


def fused_loss(last, write):
    model = nn.Sequential(nn.Linear(8, 8), last)
    with captured(model):
        GradientInPlace.apply(model(torch.randn(4, 8)), write).backward()


def weight_changed_early():
    model = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8))
    with captured(model):
        loss = model(torch.randn(4, 8)).sum()
        model[1].weight.data.clamp_(-0.1, 0.1)
        loss.backward()


def weight_replaced():
    model = nn.Conv1d(4, 4, 1)
    with captured(model):
        loss = model(torch.randn(3, 4, 2, requires_grad=True)).sum()
        model.weight.data = model.weight.data * 3
        loss.backward()


def weight_put_back():
    """As a framework does that frees a weight after the forward pass and gathers it again."""
    model = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8))
    with captured(model):
        loss = model(torch.randn(4, 8)).sum()
        kept = model[1].weight.detach().clone()
        model[1].weight.data.zero_().copy_(kept)
        loss.backward()


def two_batches_through_batch_norm():
    model = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.ReLU(inplace=True))
    with captured(model):
        F.mse_loss(model(torch.randn(4, 8)), model(torch.randn(4, 8))).backward()


def steps_inside_one_capture():
    model = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8))
    with captured(model):
        for _ in range(3):
            model(torch.randn(4, 8)).sum().backward()
            for weight in model.parameters():
                weight.data.sub_(weight.grad, alpha=0.1)


# The operator whose saved tensor has changed, or None.
CASES = {
    "a result, through .data": ((fused_loss, nn.Tanh(), through_data), "aten::tanh_backward"),
    "a result, outside torch": ((fused_loss, nn.Tanh(), through_numpy), "aten::tanh_backward"),
    "a weight": ((weight_changed_early,), "aten::mm"),
    "a weight in other memory": ((weight_replaced,), "aten::convolution_backward"),
    "a result that was not saved": ((fused_loss, nn.GELU(), through_data), None),
    "the same of a product": ((fused_loss, nn.Identity(), through_data), None),
    "the same values again": ((weight_put_back,), None),
    "running statistics": ((two_batches_through_batch_norm,), None),
    "updates after the backward pass": ((steps_inside_one_capture,), None),
}


@pytest.mark.parametrize("task", ["tensor", "statistics"])
@pytest.mark.parametrize("name", CASES)
def test_only_a_change_that_a_backward_reads_fails(server, run, name, task):
    job, op = CASES[name]
    jobs.run(server.config(run, task), *job)
    rows = server.results(run, "--verdict", "fail,warn")
    found = [(row["op"], row["verdict"], row["cause"]) for row in rows]
    assert found == ([(op, "fail", "saved_tensor_changed")] if op else [])
