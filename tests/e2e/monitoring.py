"""What the monitor's tests share: a small model, a config, the files, and float64 answers."""

import csv
import json
import os
from pathlib import Path

import pytest
import torch
from torch import nn

from probe import TrainerMon

OPS = ["norm", "mean", "min", "max", "zeros", "nans"]
EPS = 1e-3
EVERY_STREAM = {
    "xy_distribution": True,
    "wg_distribution": True,
    "param_distribution": True,
    "mv_distribution": True,
    "mg_direction": True,
}
EXACT = {"ops": OPS, "eps": EPS, "ndigits": 12}


class Net(nn.Module):
    """Its sizes divide by neither 2 nor 4, and one parameter leaves a rank's shard empty."""

    def __init__(self, in_place=False):
        super().__init__()
        torch.manual_seed(0)
        self.a, self.act = nn.Linear(7, 13), nn.ReLU(in_place)
        self.b, self.c = nn.Linear(13, 13), nn.Linear(13, 1)

    def forward(self, x):
        x = self.act(self.a(x))
        return self.c(x + self.b(x).tanh())


def batch(*seed):
    return torch.randn(3, 5, 7, generator=torch.Generator().manual_seed(hash(seed) % 2**31))


def train(model, optimizer, steps, micro_batches=1, first=0):
    for step in range(first, first + steps):
        for micro in range(micro_batches):
            model(batch(step, micro)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()


def make_monitor(folder, config, **arguments):
    """It writes to folder/out."""
    path = Path(folder) / f"config-{os.getpid()}.json"
    path.write_text(json.dumps(config))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MONITOR_OUTPUT_DIR", str(Path(folder) / "out"))
        return TrainerMon(path, **arguments)


def monitored(folder, config, model=None, **arguments):
    model = Net() if model is None else model
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    monitor = make_monitor(folder, config)
    monitor.set_monitor(model, optimizer, **arguments)
    return model, optimizer, monitor


def rows(folder, prefix, rank=0):
    paths = Path(folder).glob(f"out/*-rank{rank}-*/{prefix}_[0-9]*.csv")
    found = [row for path in paths for row in csv.DictReader(path.read_text().splitlines())]
    return sorted(found, key=lambda row: int(row["step"]))


def table(folder, prefix, rank=0):
    """By name and step, and micro step if there is one."""
    found = rows(folder, prefix, rank)
    keys = [(r["name"], *(int(r[k]) for k in ("step", "micro_step") if k in r)) for r in found]
    assert len(set(keys)) == len(keys)
    return dict(zip(keys, found, strict=True))


def alerts(folder, rank=0):
    path = Path(folder) / f"out/anomaly_detected/rank{rank}/anomaly.json"
    return list(json.loads(path.read_text()).values())


def figures(tensor):
    x = tensor.detach().double()
    values = x.square().sum().sqrt(), x.mean(), x.min(), x.max()
    values += (x.abs() < EPS).double().mean(), x.isnan().sum()
    return dict(zip(OPS, map(float, values), strict=True)) | {
        "shape": str(list(tensor.shape)),
        "dtype": str(tensor.dtype),
    }


def direction(gradient, momentum):
    share = (
        1.0 if momentum is None else ((gradient.sign() * momentum.sign()).double().mean() + 1) / 2
    )
    return figures(torch.as_tensor(share, dtype=torch.float64))


def assert_agree(found, expected, tolerance=2e-6):
    """Both are as `table` returns them."""
    assert found.keys() == expected.keys()
    assert found
    for key, answer in expected.items():
        # Sums are good to a part in a million of the terms' sizes.
        slack = tolerance * max(abs(answer["min"]), abs(answer["max"]))
        for op, value in answer.items():
            if isinstance(value, str):
                assert found[key][op] == value, (key, op)
            else:
                near = pytest.approx(value, tolerance, slack if op == "mean" else 0, nan_ok=True)
                assert float(found[key][op]) == near, (key, op)


def step_and_note(optimizer, tensors, step, answers):
    """Takes the step. `tensors()` gives each name's whole weight, gradient and two moments."""
    for name, (weight, gradient, first, second) in tensors().items():
        found = {"param_origin": weight, "grad_reduced": gradient}
        found |= {"exp_avg": first, "exp_avg_sq": second}
        for prefix, tensor in found.items():
            if tensor is not None:
                answers.setdefault(prefix, {})[name, step] = figures(tensor)
        answers.setdefault("other", {})[name, step] = direction(gradient, first)
    optimizer.step()
    for name, (weight, *_) in tensors().items():
        answers.setdefault("param_updated", {})[name, step] = figures(weight)


def tensors_of(model, optimizer):
    def whole(tensor):
        return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor

    def of(p):
        state = optimizer.state.get(p, {})
        return [whole(t) for t in (p, p.grad, state.get("exp_avg"), state.get("exp_avg_sq"))]

    return lambda: {name: of(p) for name, p in model.named_parameters()}


class Keeper:
    """An output that keeps the steps."""

    def __init__(self, monitor):
        self.steps = []
        monitor._collection._outputs.append(self)

    def write(self, step):
        self.steps.append(step)

    def close(self):
        pass
