"""A call that activation checkpointing runs again must equal its original."""

import itertools

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from trials import faults
from trials.jobs import captured


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = 1.0

    def forward(self, x):
        return x * self.scale


def train(reentrant, trouble):
    block = nn.Sequential(
        nn.Linear(16, 32),
        nn.BatchNorm1d(32),
        Scaled(),
        nn.Tanh(),
        nn.Dropout(0.5),
        nn.Linear(32, 16),
    )
    calls = itertools.count()

    def unsteady(sound, x):
        out = sound(x)
        if next(calls) != 2:
            return out
        if trouble == "flaky":
            out[0, 0] = 7
            return out
        return torch.where(x > 0.5, torch.nextafter(out, out + 1), out)

    is_unsteady = trouble in ("flaky", "atomics")
    planted = is_unsteady and faults.plant(faults.Fault("aten::tanh", "", unsteady))
    with captured(block):
        x = torch.randn(8, 16, requires_grad=True)
        for _ in range(2):
            x = checkpoint(block, x, use_reentrant=reentrant, preserve_rng_state=trouble != "draw")
        block[2].scale += trouble == "changed"
        x.square().mean().backward()
    del planted


FOUND = {
    "none": set(),
    "draw": {("aten::bernoulli_.float", "fail", "new_random_draw")},
    "changed": {("aten::mul.Tensor", "fail", "recomputed_from_other_inputs")},
    "atomics": {("aten::tanh", "warn", "not_deterministic")},
    "flaky": {("aten::tanh", "fail", "not_repeatable")},
}


@pytest.mark.parametrize("trouble", FOUND)
@pytest.mark.parametrize(
    ("reentrant", "task"), list(itertools.product([False, True], ["statistics", "tensor"]))
)
def test_each_way_of_differing_is_told_apart(judge, reentrant, task, trouble):
    rows = [
        row
        for row in judge(train, reentrant, trouble, task=task)
        if row["verdict"] in ("fail", "warn")
    ]
    expected = FOUND[trouble]
    if (task, trouble) == ("tensor", "flaky"):  # Its own verdict says more.
        expected = {("aten::tanh", "fail", "isolated_elements")}
    assert {(row["op"], row["verdict"], row["cause"]) for row in rows} == expected
    assert all(row["phase"] == "recompute" for row in rows)


def takes_another_path(reentrant, first, second):
    functions = {
        "dropout": lambda x: nn.functional.dropout(x.sin()),
        "shifted": lambda x: (x + 1).sin(),
        "sin": torch.sin,
        "tanh": torch.tanh,
    }
    chosen = [first]
    with captured():
        x = torch.randn(64, requires_grad=True)
        y = checkpoint(lambda x, names: functions[names[-1]](x), x, chosen, use_reentrant=reentrant)
        chosen.append(second)
        y.sum().backward()


@pytest.mark.parametrize(
    ("reentrant", "first", "second", "op"),
    [
        (True, "dropout", "sin", "Checkpoint.CheckpointFunction.backward"),
        (True, "sin", "tanh", "Checkpoint.CheckpointFunction.backward"),
        (False, "shifted", "sin", "aten::sin"),
        (False, "sin", "tanh", "aten::tanh"),
    ],
)
def test_a_recomputation_that_runs_other_operators_fails(judge, reentrant, first, second, op):
    rows = judge(takes_another_path, reentrant, first, second)
    failed = [(row["op"], row["cause"]) for row in rows if row["verdict"] == "fail"]
    assert failed == [(op, "recomputed_from_other_inputs")]


class Reversible(torch.autograd.Function):
    """Its backward works its input out again, to within rounding, and runs the module on that."""

    @staticmethod
    def forward(ctx, x, module):
        ctx.module, ctx.output = module, x + 1
        return module(x)

    @staticmethod
    def backward(ctx, gradient):
        with torch.enable_grad():
            x = (ctx.output - 1).requires_grad_()
            return torch.autograd.grad(ctx.module(x), x, gradient)[0], None


def train_reversibly():
    module = nn.Sequential(nn.Linear(16, 16), nn.Tanh())
    with captured(module):
        Reversible.apply(torch.randn(8, 16, requires_grad=True), module).sum().backward()


def test_other_code_that_runs_a_module_in_backward_promises_nothing(judge):
    assert {row["verdict"] for row in judge(train_reversibly)} == {"pass"}
